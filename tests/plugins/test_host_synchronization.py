"""The steps of the built-in methods must not wait for a GPU, which torch's meta device stands in for."""

from collections import Counter
from dataclasses import replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import bench
from bench.discovery.registry import Registry
from bench_plugins.methods.common.segments import PreparedFit
from bench_plugins.methods.generative.generator import Generator
from helpers import Blur, make_random_clip

METHOD_ENTRIES = Registry().entries["method"]
GPU_METHODS = ["joint", "joint-lowrank", "video-dip", "latent", "deep-decoder-up", "hybrid"]
SCALAR_READS = {"_local_scalar_dense", "is_nonzero", "equal"}
SYNCHRONIZING_OPERATIONS = {
    *("nonzero", "masked_select", "_unique2", "unique_consecutive", "bincount"),
    *("_linalg_svd", "_linalg_eigh", "_linalg_check_errors"),
}


class SynchronizationCounter(TorchDispatchMode):
    """Counts the operations on meta tensors that would block the host on a GPU. Scalars are read as 0."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        if name in SCALAR_READS and args[0].is_meta:
            self.counts[name] += 1
            return False
        result = func(*args, **kwargs)
        tensors = [leaf for leaf in tree_leaves((args, result)) if isinstance(leaf, torch.Tensor)]
        is_copy = name in ("_to_copy", "copy_")
        has_host_operand = any(tensor.is_cpu and (tensor.ndim or is_copy) for tensor in tensors)
        is_blocking_transfer = has_host_operand and not (kwargs.get("non_blocking") or args[2:] == (True,))
        if any(tensor.is_meta for tensor in tensors) and (
            is_blocking_transfer or name in SYNCHRONIZING_OPERATIONS
        ):
            self.counts[name] += 1
        return result


def count_synchronizations(compute):
    with SynchronizationCounter() as counter:
        compute()
    return counter.counts


def test_counter_detects_scalar_reads_transfers_and_svd():
    matrix = torch.ones(3, 3, device="meta")
    counts = count_synchronizations(
        lambda: (bool(matrix.sum()), torch.ones(2).to("meta"), torch.linalg.svd(matrix), matrix @ matrix)
    )
    assert counts.total() == 3


@pytest.mark.parametrize("name", GPU_METHODS)
def test_additional_step_does_not_synchronize(name):
    problem = bench.make_problem("inpaint", make_random_clip((2, 1, 16, 16))).to("meta")
    if name == "latent":
        network = Generator(problem.operator.shape, problem.generator).to("meta")
        problem = replace(problem, prepared=PreparedFit(network=network))
    problem.operator.probe("meta")  # `prepare` does this too, which caches the noise on the device
    entry = METHOD_ENTRIES[name]

    def count_for_steps(step_count):
        step_counts = {key: step_count for key in entry.parameters if key in ("steps", "generator_steps")}
        return count_synchronizations(
            lambda: entry.target(**step_counts, early_stop=False).reconstruct(problem)
        )

    assert count_for_steps(2) == count_for_steps(1)


def test_probe_is_transferred_once():
    operator = Blur((2, 1, 3, 7), torch.Generator()).to("meta")
    operator.probe("meta")
    assert not count_synchronizations(lambda: operator.probe("meta"))


def test_least_squares_synchronizes_rarely_and_ignores_iterations_after_convergence(monkeypatch):
    operator = Blur((3, 1, 4, 4), torch.Generator().manual_seed(0))
    y = operator.probe()
    meta_arguments = operator.to("meta"), y.to("meta")
    counts = count_synchronizations(lambda: bench.solve_least_squares(*meta_arguments, max_iterations=32))
    assert counts.total() == 2
    expected = operator.pinv(y)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    assert torch.equal(operator.pinv(y), expected)
    assert not operator.pinv(0 * y).any()
