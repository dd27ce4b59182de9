"""Derives seeds, and seeds the global random generators for plugins that ignore the one they receive."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from bench.utils.hashing import hash_json

_lock = threading.Lock()


def seed_globals(seed: int) -> torch.Generator:
    """Seeds the global generators of Python, NumPy and torch, and returns an independent generator."""
    global_seed = seed ^ 0x5BD1E995  # an arbitrary mask, so that the two streams differ
    random.seed(global_seed)
    np.random.seed(global_seed)
    torch.default_generator.manual_seed(global_seed)
    return torch.Generator().manual_seed(seed)


@contextmanager
def seeded_globals(seed: int) -> Iterator[torch.Generator]:
    """Applies `seed_globals` within a `with` block, and then restores the generators' previous states."""
    with _lock:
        states = random.getstate(), np.random.get_state(), torch.get_rng_state()
        try:
            yield seed_globals(seed)
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])
            torch.set_rng_state(states[2])


def derive_seed(*parts: Any) -> int:
    """Returns a hash of the JSON values `parts` in 32 bits, the most that torch's and NumPy's seeds use."""
    return int(hash_json(*parts)[:8], 16)


def derive_method_seed(seed: int, init_seed: int, stage: str = "reconstruct") -> int:
    """Returns the seed of a method's generator in `stage`, which is `prepare` or `reconstruct`.

    `seed` is the cell's seed. `init_seed` is a parameter of every method, and does not affect measurements.
    """
    return derive_seed("method", stage, seed, init_seed)
