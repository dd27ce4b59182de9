"""LPIPS, through the optional dependency torchmetrics."""

import sys
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import ClassVar, Literal

import torch
from torch import Tensor

MIN_FRAME_SIDES = {"alex": 31, "vgg": 16, "squeeze": 17}
"""The smallest height and width that each network's pooling layers accept."""


@dataclass(frozen=True)
class Lpips:
    """The learned perceptual image patch similarity of Zhang et al. (2018), averaged over frames."""

    higher_is_better: ClassVar[bool] = False
    on_request: ClassVar[bool] = True
    needs_weights: ClassVar[bool] = True

    network: Literal["alex", "vgg", "squeeze"] = "alex"
    """The ImageNet network whose features are compared. torchvision downloads its weights on first use."""

    def __post_init__(self) -> None:
        _load_model(self.network)  # reports missing weights once, before any cell is scored

    @torch.no_grad()
    def score(self, truth: Tensor, estimate: Tensor) -> float:
        if min(truth.shape[2:]) < (side := MIN_FRAME_SIDES[self.network]):
            raise ValueError(f"The network {self.network} requires frames of at least {side}x{side}")
        model = _load_model(self.network)
        frames = [clip.float().expand(-1, 3, -1, -1).split(1) for clip in (estimate, truth)]
        return fmean(float(model(*pair, normalize=True)) for pair in zip(*frames, strict=True))


@cache
def _load_model(network: Literal["alex", "vgg", "squeeze"]) -> torch.nn.Module:
    """Returns the LPIPS model with all of its pretrained weights, or raises ValueError."""
    try:
        from torchmetrics.functional.image import lpips

        # `pretrained` refers only to the linear layers. torchmetrics 1.9 cannot load those with torch 2.16,
        # which reads their legacy format only with `weights_only=False`.
        with redirect_stdout(sys.stderr):  # torch prints the URL that it downloads
            model = lpips._LPIPS(net=network, pretrained=False, pnet_rand=False)
    except ImportError as error:
        raise ValueError(f"{error}. Install the extra: pip install 'video-recon-bench[lpips]'") from error
    except OSError as error:
        raise ValueError(
            f"Cannot download the weights of the network {network}: {error}. Without internet access, copy "
            f"torchvision's checkpoint to '{Path(torch.hub.get_dir(), 'checkpoints')}'."
        ) from error
    # The file is part of the installed package, so it is as trusted as the package's code.
    path = Path(lpips.__file__).with_name("lpips_models") / f"{network}.pth"
    linear_weights = torch.load(path, map_location="cpu", weights_only=False)
    for index, layer in enumerate(model.lins):
        layer.load_state_dict({"model.1.weight": linear_weights[f"lin{index}.model.1.weight"]})
    return model
