"""Generic image sets for training the generator of `latent`."""

import tarfile
from importlib import resources
from pathlib import Path

import numpy as np
import torch

import bench

PHOTOGRAPH_FILENAMES = (
    "astronaut.png",
    "brick.png",
    "camera.png",
    "chelsea.png",
    "coffee.png",
    "coins.png",
    "grass.png",
    "gravel.png",
    "moon.png",
    "motorcycle_left.png",
    "rocket.jpg",
)
_CIFAR_RECORD_BYTES = 1 + 3 * 32 * 32
"""A label byte, then a (3, 32, 32) image."""


def sample_photograph_crops(shape: bench.Shape, count: int, seed: int) -> torch.Tensor:
    """Returns `count` random square crops of scikit-image's sample photographs, as frames of `shape`."""
    from PIL import Image

    rng = torch.Generator().manual_seed(seed)
    photographs, crops = [], []
    for filename in PHOTOGRAPH_FILENAMES:
        with (
            (resources.files("skimage") / "data" / filename).open("rb") as stream,
            Image.open(stream) as image,
        ):
            photographs.append(torch.from_numpy(np.array(image.convert("RGB"))).permute(2, 0, 1)[None] / 255)
    for index in range(count):
        photograph = photographs[index % len(photographs)]
        height, width = photograph.shape[2:]
        scale, relative_top, relative_left = torch.rand(3, generator=rng).tolist()
        side = round(min(height, width) * (0.25 + 0.75 * scale))
        top, left = round(relative_top * (height - side)), round(relative_left * (width - side))
        crops.append(
            bench.conform(photograph[..., top : top + side, left : left + side], shape[2:], shape[1])
        )
    return torch.cat(crops)


def read_cifar10(path: Path, shape: bench.Shape, count: int) -> torch.Tensor:
    """Returns the first `count` training images of CIFAR-10, as frames of `shape`.

    `path` is the archive of the binary version, or its extracted directory. The Python version is not
    supported, because loading a pickle can execute code.
    """
    batches = []
    if path.is_dir():
        batches = [file.read_bytes() for file in sorted(path.rglob("data_batch_?.bin"))]
    elif tarfile.is_tarfile(path):
        with tarfile.open(path) as archive:
            names = sorted(name for name in archive.getnames() if Path(name).match("data_batch_?.bin"))
            batches = [stream.read() for stream in map(archive.extractfile, names) if stream]
    if not batches or any(not batch or len(batch) % _CIFAR_RECORD_BYTES for batch in batches):
        raise bench.UsageError(
            f"'{path.name}' is not CIFAR-10's binary version. Expected cifar-10-binary.tar.gz, or a "
            "directory that contains data_batch_1.bin."
        )
    records = np.frombuffer(b"".join(batches), np.uint8).reshape(-1, _CIFAR_RECORD_BYTES)[:count]
    return bench.conform(torch.tensor(records[:, 1:]).view(-1, 3, 32, 32) / 255, shape[2:], shape[1])
