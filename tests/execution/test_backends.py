"""The self-check of accelerated backends, and the columns that record it."""

import os
import random
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch

import bench
from bench.execution import backends
from bench.store.rows import read_rows
from helpers import Blur


@pytest.fixture(autouse=True)
def _use_empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("BENCH_CACHE", str(tmp_path / "cache"))


def make_setup(shape=(2, 1, 4, 4), seed=0, span=1):
    mask = torch.rand(shape, generator=torch.Generator().manual_seed(seed))
    return bench.Setup(operator=bench.MaskedSum(shape, mask, span))


def verify(compute, setup=None, key="key"):
    return bench.verify_backend("fast", setup or make_setup(), compute, key=key, tolerance=1e-3)


@pytest.mark.parametrize(
    ("result", "reason"),
    [
        (torch.ones(4) + 1e-4, None),
        (torch.ones(4) + 1e-2, "relative error of 0.01"),
        (torch.full((4,), torch.nan), "relative error of nan"),
        (torch.ones(1), "shapes [(1,)] instead of [(4,)]"),
    ],
)
def test_result_is_compared_within_tolerance(caplog, result, reason):
    assert verify(lambda accelerated: result if accelerated else torch.ones(4)) == (reason is None)
    assert reason in caplog.text if reason else not caplog.text


def test_verdict_is_shared_only_between_seeds(monkeypatch):
    def runs_check(*arguments):
        compute = Mock(return_value=torch.ones(1))
        assert verify(compute, *arguments)
        return compute.called

    assert runs_check(make_setup())
    assert not runs_check(make_setup(seed=1))
    assert runs_check(make_setup(), "another key")
    assert runs_check(make_setup(shape=(2, 1, 4, 5)))
    assert runs_check(make_setup(span=2))
    assert runs_check(replace(make_setup(), precision="bf16"))
    assert runs_check(bench.Setup(operator=Blur((2, 1, 4, 4), torch.Generator())))
    monkeypatch.setattr(torch, "__version__", "99.0")
    assert runs_check(make_setup())


def test_failure_expires_and_out_of_memory_is_not_cached(tmp_path):
    def compute_correctly(accelerated):
        return torch.ones(1)

    assert not verify(Mock(side_effect=[torch.ones(1), torch.OutOfMemoryError("CUDA out of memory")]))
    assert not list(tmp_path.glob("cache/backends/*"))
    assert not verify(Mock(side_effect=[torch.ones(1), RuntimeError("no compiler")]))
    assert not verify(compute_correctly)
    os.utime(next(tmp_path.glob("cache/backends/*")), (0, 0))
    assert verify(compute_correctly)


def test_check_seeds_both_paths_and_restores_the_generators():
    def sample_from_globals(accelerated=False):
        return torch.tensor([random.random(), np.random.rand(), torch.rand(())])

    backends.seed_globals(5)
    expected = sample_from_globals()
    backends.seed_globals(5)
    assert verify(sample_from_globals)
    assert torch.equal(sample_from_globals(), expected)


class Scaled:
    """Has an accelerated backend whose result is multiplied by `gain`."""

    gain = 1

    def prepare(self, setup):
        def compute(accelerated):
            return torch.ones(3) * (self.gain if accelerated else 1)

        bench.record_backend("warm-up")
        return bench.verify_backend("fast", setup, compute, key=self.gain, tolerance=0)

    def reconstruct(self, problem):
        bench.record_backend("fast" if problem.prepared else "torch")
        return problem.operator.pinv(problem.y)


class WrongKernel(Scaled):
    gain = 2


def test_cells_record_backend_fallback_and_cold_cache(run, in_process):
    rows = run(methods=[Scaled, WrongKernel], seeds=[0, 1]).sort_values(["method", "seed"])
    assert rows.backend.tolist() == ["fast", "fast", "torch", "torch"]
    assert rows.backend_fallback.notna().tolist() == [False, False, True, True]
    assert "instead of fast: its result 0 has a relative error of 1" in rows.backend_fallback.iloc[-1]
    assert [row.get_value("cold_cache") for row in read_rows("out")] == [
        row.key.seed == 0 for row in read_rows("out")
    ]


def test_tile_is_retried_if_a_failed_check_corrupts_its_process(caplog):
    class CorruptsContext:
        def prepare(self, setup):
            def compute(accelerated):
                if accelerated:
                    os.environ["IS_CONTEXT_CORRUPT"] = "1"
                    raise RuntimeError("an illegal memory access")
                return torch.ones(1)

            bench.verify_backend("fast", setup, compute, key=0, tolerance=0)

        def reconstruct(self, problem):
            assert "IS_CONTEXT_CORRUPT" not in os.environ
            return problem.y

    frames = torch.rand(2, 1, 12, 12)
    actual = bench.reconstruct(frames, method=CorruptsContext, sigma=0, device="cpu", piece="1x12x12")
    assert torch.equal(actual, frames)
    assert "instead of fast: RuntimeError: an illegal memory access" in caplog.text
