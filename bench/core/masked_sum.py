"""The operator that masks pixels and sums frames. Tasks and `bench reconstruct` both use it."""

import torch
import torch.nn.functional as F
from torch import Tensor

from bench.core.operator import Operator, Shape


class MaskedSum(Operator):
    """Masks each frame and sums groups of consecutive frames: y_p = Σ mask_t * x_t over the p-th group.

    This is equation 8 of Hyder and Asif. y has the shape (ceil(T / span), C, H, W).

    Args:
        shape: The clip's shape (T, C, H, W).
        mask: The weight of each pixel, (T, 1, H, W), or (T, C, H, W) if it differs between channels. Behind a
            Bayer filter, a pixel's weight and y are 0 in two of the three channels.
        span: The number of frames in a group. The last group may have fewer.
    """

    span: int

    def __init__(self, shape: Shape, mask: Tensor, span: int = 1) -> None:
        super().__init__(shape)
        self.mask, self.span = mask, span
        gram = self._sum_groups(mask.square())  # A Aᵀ is diagonal
        self.inverse_gram = torch.where(gram > 0, 1 / gram, 0)

    def _sum_groups(self, x: Tensor) -> Tensor:
        if self.span == 1:
            return x
        if padding := -len(x) % self.span:
            x = F.pad(x, (0, 0, 0, 0, 0, 0, 0, padding))
        return x.unflatten(0, (-1, self.span)).sum(1)

    def forward(self, x: Tensor) -> Tensor:
        return self._sum_groups(self.mask * x)

    def adjoint(self, y: Tensor) -> Tensor:
        repeated = y[:, None].expand(-1, self.span, -1, -1, -1).flatten(0, 1)
        return self.mask * repeated[: self.shape[0]]

    def pinv(self, y: Tensor) -> Tensor:
        return self.adjoint(y * self.inverse_gram)

    def export_arrays(self) -> dict[str, object]:
        """Returns the variables that describe this operator in a problem file."""
        return {"operator": "masked_sum", "mask": self.mask, "span": self.span}

    def cut(self, start: int, stop: int) -> Operator:
        """Returns the operator for the frames `start:stop`."""
        return MaskedSum((stop - start, *self.shape[1:]), self.mask[start:stop], self.span)
