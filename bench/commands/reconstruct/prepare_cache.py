"""Decides when a tile may use the result of an earlier tile's `prepare`.

`prepare` sees the operator, so its result may depend on the tile's mask. `reconstruct` may also modify that
result, for example by fine-tuning a network. Either would make a tile's estimate depend on the other tiles.
"""

import hashlib
from types import SimpleNamespace
from typing import Any

import cloudpickle
import torch

from bench.core.masked_sum import MaskedSum
from bench.core.problem import Setup
from bench.utils.hashing import hash_array


class PrepareCache:
    """Calls the `prepare` of one method, unless its last result is valid for the next tile.

    The result is valid for an identical operator, if neither it nor the method instance has been modified.
    If the method's class sets `reuses_prepare = True`, it is valid for any operator of that shape and span.
    """

    def __init__(self) -> None:
        self._instance_and_result: tuple[Any, Any] | None = None
        self._key: object = None

    def __call__(self, method: Any, setup: Setup) -> tuple[Any, Any]:
        """Returns the method instance that `prepare` was called on, and the result of that call."""
        if getattr(method, "reuses_prepare", None) is False:
            return method, method.prepare(setup)
        if self._instance_and_result is None or self._make_key(method, setup) != self._key:
            self._instance_and_result = None  # frees the old result before the new one is allocated
            operator_state = _hash_state(setup.operator)
            self._instance_and_result = method, method.prepare(setup)
            # The next tile gets a new operator, which lacks any change that `prepare` made to this one.
            is_operator_intact = _hash_state(setup.operator) == operator_state
            self._key = self._make_key(method, setup) if is_operator_intact else None
        return self._instance_and_result

    def _make_key(self, method: Any, setup: Setup) -> tuple[object, ...]:
        operator = setup.operator
        assert isinstance(operator, MaskedSum)
        key = operator.shape, operator.span, _read_torch_settings()
        if getattr(method, "reuses_prepare", False):
            return key
        return *key, hash_array(operator.mask.cpu()), _hash_state(self._instance_and_result)


def _read_torch_settings() -> list[object]:
    """Returns the global settings that are reset before each tile, and that `prepare` may have changed."""
    backends: Any = torch.backends
    operations = backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul, backends.mkldnn.conv
    return [
        torch.get_num_threads(),
        torch.are_deterministic_algorithms_enabled(),
        *(operation.fp32_precision for operation in operations),
    ]


def _hash_state(value: object) -> object:
    """Returns a hash of all data that `value` references or, if it cannot be pickled, a unique object."""
    digest = hashlib.sha256()
    try:
        cloudpickle.dump(value, SimpleNamespace(write=digest.update))
    except Exception:
        return object()
    return digest.digest()
