"""CUDA graphs, tested on a GPU if there is one, and against a fake with the same restrictions."""

import warnings
from contextlib import nullcontext
from dataclasses import replace
from unittest.mock import Mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import bench
from bench_plugins.methods.common import cuda_graph, kernels
from bench_plugins.methods.common.segments import PreparedFit
from bench_plugins.methods.deep_decoder.method import OverParameterized, UnderParameterized
from bench_plugins.methods.generative.generator import Generator
from bench_plugins.methods.generative.joint import Joint, JointLowRank, VideoDip
from bench_plugins.methods.generative.latent import Latent
from helpers import TASKS, make_random_clip

GRAPH_METHODS = [Joint, JointLowRank, VideoDip, Latent, UnderParameterized]


class FakeCudaGraph(TorchDispatchMode):
    """Replays the captured operations on the same memory, with the captured values of all Python scalars."""

    def __init__(self):
        super().__init__()
        self.operations, self.replay_count = [], 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name = func.overloadpacket.__name__
        assert name not in ("_local_scalar_dense", "is_nonzero", "nonzero", "_linalg_svd"), (
            f"{name} synchronizes"
        )
        result = func(*args, **(kwargs or {}))
        if func.namespace == "aten":
            self.operations.append((func, args, kwargs or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        self.replay_count += 1
        if self.replay_count == 1:  # Unlike a real capture, this one already executed the operations.
            return
        for func, args, kwargs, result in self.operations:
            for captured, new in zip(tree_leaves(result), tree_leaves(func(*args, **kwargs)), strict=True):
                if captured is not None and captured.data_ptr() != new.data_ptr():
                    captured.data.copy_(new)


@pytest.fixture
def fake_graphs(monkeypatch, tmp_path):
    """Runs the GPU's code on the CPU, with an empty verdict cache. Returns the graphs that are created."""
    graphs = []
    monkeypatch.setenv("BENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cuda_graph, "supports_cuda_graphs", lambda device: True)
    monkeypatch.setattr(kernels, "supports_cpu_kernels", lambda tensor: False)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: graphs.append(FakeCudaGraph()) or graphs[-1])
    monkeypatch.setattr(torch.cuda, "graph", lambda graph, stream: graph)
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    monkeypatch.setattr(cuda_graph, "_get_capture_stream", Mock())
    for name in ("current_stream", "get_sync_debug_mode", "set_sync_debug_mode"):
        monkeypatch.setattr(torch.cuda, name, Mock())
    return graphs


def reconstruct_frames(method, use_graph=False, device="cpu", task="cs"):
    problem = bench.make_problem(task, make_random_clip((5, 1, 16, 16))).to(device)
    network = Generator(problem.operator.shape, torch.Generator().manual_seed(0)).to(device)  # for `latent`
    return method.reconstruct(replace(problem, prepared=PreparedFit(use_graph, network))).frames


@pytest.mark.parametrize("method", GRAPH_METHODS)
def test_replay_equals_eager_steps(fake_graphs, method):
    replayed = reconstruct_frames(method(steps=6), use_graph=True)
    assert torch.equal(replayed, reconstruct_frames(method(steps=6)))
    assert [graph.replay_count for graph in fake_graphs] == [6 - cuda_graph.EAGER_STEPS]


def fail_capture(graph, stream):
    raise RuntimeError("operation not permitted when stream is capturing")


def warn_of_synchronization(mode):
    warnings.warn("called a synchronizing CUDA operation", stacklevel=1)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (None, None),
        ((torch.cuda, "graph", fail_capture), "not permitted when stream is capturing"),
        ((FakeCudaGraph, "replay", lambda graph: None), "relative error"),
        ((torch.cuda, "set_sync_debug_mode", warn_of_synchronization), "synchronizes the host"),
    ],
)
def test_cell_uses_graph_unless_self_check_fails(fake_graphs, in_process, run, monkeypatch, fault, reason):
    if fault:
        monkeypatch.setattr(*fault)
    rows = run(methods="joint[steps=6],joint[steps=6,cuda_graph=false]", frames=2)
    assert rows.backend.tolist() == ["torch" if fault else "cuda-graph", "torch"]
    assert rows.psnr[0] == rows.psnr[1]
    assert rows.backend_fallback.notna().tolist() == [bool(fault), False]
    assert not fault or reason in rows.backend_fallback[0]


@pytest.mark.gpu
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("method", [*GRAPH_METHODS, OverParameterized])
def test_cuda_graph_matches_eager(method, task):
    eager, replayed, earlier = (
        reconstruct_frames(method(steps=steps), use_graph, "cuda", task)
        for steps, use_graph in ((8, False), (8, True), (6, False))
    )
    assert (replayed - eager).norm() < 0.1 * (eager - earlier).norm()


class HostOperator(bench.Operator):
    """Computes 2 x on the CPU, which synchronizes with the GPU."""

    def forward(self, x):
        return (2 * x.cpu()).to(x.device)

    adjoint = forward


@pytest.mark.gpu
@pytest.mark.parametrize("method", [Joint, UnderParameterized])
def test_synchronizing_operator_disables_cuda_graph(caplog, method):
    setup = bench.Setup(operator=HostOperator((5, 1, 16, 16)), device=torch.device("cuda"))
    assert not method().prepare(setup).use_cuda_graph
    assert "synchronizes the host" in caplog.text
