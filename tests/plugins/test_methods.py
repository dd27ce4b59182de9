"""The properties that every built-in method must have."""

import os
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import bench
from bench.commands.conformance.device_check import META_DEVICE, check_placement
from bench.discovery.registry import Registry
from bench_plugins.methods.common.segments import PreparedFit
from bench_plugins.methods.generative.generator import Generator
from helpers import METHODS, TASKS, Mixing, compute_psnr, make_random_clip

METHOD_ENTRIES = Registry().entries["method"]


def make_short_method(name, steps=2):
    overrides = {"steps": steps, "train_steps": 2, "early_stop": False}
    return METHOD_ENTRIES[name].target(
        **{key: value for key, value in overrides.items() if key in METHOD_ENTRIES[name].parameters}
    )


def run_method(method, problem, training_frames=None):
    if hasattr(method, "prepare"):
        setup = bench.Setup(
            operator=problem.operator,
            device=problem.device,
            precision=problem.precision,
            training_frames=training_frames,
        )
        problem = replace(problem, prepared=method.prepare(setup))
    result = method.reconstruct(problem)
    return result if isinstance(result, bench.Result) else bench.Result(result)


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize(
    ("task", "shape"),
    [
        *((task, (5, 3, 9, 21)) for task in TASKS),
        ("sci[bayer=grbg,span=3,snr=30]", (5, 3, 9, 21)),
        ("cs[snr=20]", (1, 1, 35, 3)),
        ("inpaint", (2, 1, 1, 1)),
        (Mixing, (3, 1, 8, 8)),
    ],
)
def test_method_supports_task_and_shape(name, task, shape):
    problem = bench.make_problem(task, make_random_clip(shape))
    original_y = problem.y.clone()
    frames = run_method(make_short_method(name), problem, make_random_clip((16, *shape[1:]), 1).frames).frames
    assert (frames.shape, frames.dtype) == (shape, torch.float32)
    assert frames.isfinite().all()
    assert torch.equal(problem.y, original_y)


@pytest.mark.parametrize("name", [name for name in METHODS if name not in ("backprojection", "latent")])
def test_method_outperforms_constant_estimate(name):
    clip = bench.load_clip("bunny", size=16, frames=4, color=False)
    problem = bench.make_problem("inpaint[rate=0.5]", clip)
    constant_psnr = compute_psnr(clip.frames, torch.full(clip.shape, clip.frames.mean()))
    assert (
        compute_psnr(clip.frames, run_method(make_short_method(name, 100), problem).frames)
        > constant_psnr + 3
    )


@pytest.mark.parametrize(
    "name", [name for name in METHODS if getattr(METHOD_ENTRIES[name].target, "supports_bf16", 0)]
)
def test_bf16_changes_only_rounding(name):
    clip = make_random_clip((2, 1, 16, 16))
    training_frames = make_random_clip((16, 1, 16, 16), 1).frames
    fp32_frames, bf16_frames = (
        run_method(
            make_short_method(name, 1),
            replace(bench.make_problem("cs", clip), precision=precision),
            training_frames,
        ).frames
        for precision in ("fp32", "bf16")
    )
    assert bf16_frames.dtype == torch.float32
    assert (fp32_frames - bf16_frames).square().mean().sqrt() < 0.03
    bf16_devices = getattr(METHOD_ENTRIES[name].target, "bf16_devices", ("cpu", "cuda"))
    assert torch.equal(fp32_frames, bf16_frames) == ("cpu" not in bf16_devices)


class ScalarStub(TorchDispatchMode):
    """Reads every meta scalar as False or 0.1. `hybrid` reads a few before its loops, to set its schedule."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.overloadpacket.__name__ in ("_local_scalar_dense", "is_nonzero") and args[0].is_meta:
            return 0.1 if args[0].is_floating_point() else False
        return func(*args, **kwargs or {})


@pytest.mark.parametrize(
    "name", [name for name in METHODS if not getattr(METHOD_ENTRIES[name].target, "cpu_only", 0)]
)
@pytest.mark.parametrize("task", TASKS)
def test_tensors_stay_on_problem_device(name, task):
    problem = bench.make_problem(task, make_random_clip((5, 3, 16, 12))).to(META_DEVICE)
    if name == "latent":
        problem = replace(
            problem,
            prepared=PreparedFit(
                network=Generator(problem.operator.shape, problem.generator).to(META_DEVICE)
            ),
        )

    def compute_estimate():
        result = make_short_method(name).reconstruct(problem)
        return getattr(result, "frames", result)

    with ScalarStub() if name == "hybrid" else nullcontext():
        assert check_placement(compute_estimate) == ("ok", "")


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_gpu_scores_match_cpu_and_are_deterministic(run, precision):
    settings = {f"{name}.steps": 20 for name in METHODS if name != "backprojection"} | {
        "latent.train_steps": 20
    }
    options = {"methods": "all", "tasks": "cs", "set": settings}
    cpu_rows = run(**options, precision="fp32")
    gpu_rows, repeated_rows = (
        run(**options, device="cuda:0", precision=precision, force=True) for _ in range(2)
    )
    assert (gpu_rows.status == "ok").all()
    assert gpu_rows.psnr.tolist() == pytest.approx(cpu_rows.psnr.tolist(), abs=0.5)
    assert gpu_rows.psnr.equals(repeated_rows.psnr)
    assert (gpu_rows[gpu_rows.device == "cuda"].gpu_memory_mb > 0).all()


def test_kernels_are_independent_of_thread_count_and_preserve_it():
    script = """if True:
        import torch
        from bench_plugins.methods.deep_decoder.network import DeepDecoderBatch
        from bench_plugins.methods.generative.kernels import winograd
        from bench_plugins.methods.generative.kernels.output_layer import apply_output_layer
        results = []
        for thread_count in (1, 2):
            torch.set_num_threads(thread_count)
            torch.manual_seed(0)
            sizes = (3, 9, 9, 32), (32, 4, 4, 16), (16, 3, 4, 4)
            x, hidden_weight, output_weight = (torch.randn(size, requires_grad=True) for size in sizes)
            y = apply_output_layer(winograd.WinogradLayer.apply(x, hidden_weight), output_weight, 36, 36)
            widths = (8, 32, 32, 16, 8, 8, 8)
            decoders = DeepDecoderBatch((3, 1, 9, 9), widths, torch.Generator().manual_seed(0))
            (y.sin().sum() + decoders().sum()).backward()
            results.append([y, x.grad, hidden_weight.grad, decoders.scales[0].grad])
            assert torch.get_num_threads() == thread_count
        assert all(map(torch.equal, *results))
    """
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"NUMBA_NUM_THREADS": "2"}, check=True)
