"""The 64x64 clips that are bundled with the package. CREDITS.md lists their sources and licenses."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

import bench


def _load_bundled_clip(name: str) -> bench.Clip:
    """Decodes a clip that is stored as differences between consecutive frames modulo 256, for compression."""
    with np.load(Path(__file__).with_name(f"{name}.npz")) as archive:
        return bench.Clip(torch.from_numpy(archive["differences"].cumsum(0, dtype=np.uint8)))


@dataclass(frozen=True)
class RotatingMnist:
    """A handwritten digit that rotates 2° per frame: 90 gray frames of 64x64 (MNIST, CC BY-SA 3.0)."""

    def load(self) -> bench.Clip:
        return _load_bundled_clip("rotating-mnist")


@dataclass(frozen=True)
class Cockatoo:
    """Hand-held footage of a bird: 160 color frames of 64x64 (imageio, public domain)."""

    def load(self) -> bench.Clip:
        return _load_bundled_clip("cockatoo")


@dataclass(frozen=True)
class Bunny:
    """A shot of Big Buck Bunny: 132 color frames of 64x64 (Blender Foundation, CC BY 3.0)."""

    def load(self) -> bench.Clip:
        return _load_bundled_clip("bunny")
