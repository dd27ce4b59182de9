"""The Triton kernels against plain PyTorch: on a GPU, or in Triton's interpreter.

Triton reads TRITON_INTERPRET when it is imported, so the interpreter runs this file as a script.
"""

import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hybrid_helpers import ALL_CONFIGS, sample_test_references, sample_uniform

import bench
from bench_plugins.methods.hybrid import triton_check
from bench_plugins.methods.hybrid.block_matching import SEARCH_WINDOW, TRACKING_WINDOW, find_similar_patches
from bench_plugins.methods.hybrid.method import Hybrid
from bench_plugins.methods.hybrid.patches import PatchConfig
from bench_plugins.methods.hybrid.shrinkage import Shrinkage, compute_shrinkage_residual
from helpers import compute_psnr

triton = pytest.importorskip("triton")


def check_matching(config, clip_length, reference_count, device):
    clip = sample_uniform(1, clip_length, 33, 37)
    references = sample_test_references(clip, config, reference_count + 2)[1:-1]
    expected = find_similar_patches(clip.double(), references, config, 32)
    actual = find_similar_patches(clip.to(device), references.to(device), config, 32, use_triton=True)
    is_equal = actual.cpu().sort().values == expected.sort().values
    assert is_equal.all(1).float().mean() >= 0.95, config


def check_shrinkage(config, channel_count, group_size, is_guided, device):
    clip, guide = (sample_uniform(channel_count, 5, 33, 37, seed=seed) for seed in (0, 1))
    groups = find_similar_patches(
        clip[:1].double(), sample_test_references(clip, config, 2), config, group_size
    )
    window = sample_uniform(config.frame_count, config.side, config.side)
    expected, actual = (
        compute_shrinkage_residual(
            clip.to(device, dtype),
            guide.to(device, dtype) if is_guided else None,
            groups.to(device),
            window.to(device, dtype),
            Shrinkage(torch.linspace(10, 20, len(groups)).to(device, dtype), 0.7),
            use_triton=dtype == torch.float32,
        )
        for dtype in (torch.float64, torch.float32)
    )
    assert expected.abs().max() > 0.01
    torch.testing.assert_close(actual.double(), expected, atol=2e-4, rtol=2e-4)


def check_kernels(device, reference_count):
    for config in (PatchConfig(1, 3, temporal_radius=3), PatchConfig(1, 3, temporal_radius=1)):
        check_matching(config, 9, 8 * reference_count, device)
    for index, config in enumerate(ALL_CONFIGS):
        check_matching(config, config.frame_count + 1, reference_count, device)
        for channel_count in (1, 2):  # luma and chroma
            check_shrinkage(config, channel_count, (16, 32, 64)[index % 3], index % 2 == 0, device)


def test_interpreted_kernels_match_torch():
    pytest.importorskip("triton", "3.7", reason="the interpreter of Triton 3.6 fails with NumPy 2.5")
    environment = os.environ | {"TRITON_INTERPRET": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, __file__], env=environment, check=True)


@pytest.mark.gpu
def test_kernels_match_torch_on_gpu():
    check_kernels("cuda", 40)


@pytest.mark.gpu
@pytest.mark.parametrize("task", ["inpaint", "denoise"])
def test_hybrid_selects_triton_and_is_repeatable_on_gpu(task):
    clip, method = bench.load_clip("bunny", size=48, frames=8), Hybrid(steps=30)
    operator = bench.make_problem(task, clip).operator.to("cuda")
    assert method.prepare(bench.Setup(operator=operator, device=torch.device("cuda")))

    def reconstruct(use_triton):
        problem = bench.make_problem(task, clip).to("cuda")
        return method.reconstruct(bench.Problem(**vars(problem) | {"prepared": use_triton})).frames.cpu()

    with torch.backends.cudnn.flags(enabled=True, deterministic=True):
        first, second, plain = map(reconstruct, (True, True, False))
    assert torch.equal(first, second)
    assert compute_psnr(clip.frames, first) == pytest.approx(compute_psnr(clip.frames, plain), abs=0.2)


def test_self_check_sample_tolerates_rounding(monkeypatch):
    setup = bench.Setup(operator=bench.MaskedSum((2, 3, 8, 8), torch.ones(2, 1, 8, 8)))
    numba_residuals = triton_check.compute_sample_residuals(setup, 16, use_triton=False)
    monkeypatch.setattr("bench_plugins.methods.common.kernels.supports_cpu_kernels", lambda tensor: False)
    torch_residuals = triton_check.compute_sample_residuals(setup, 16, use_triton=False)
    for actual, expected in zip(numba_residuals, torch_residuals, strict=True):
        assert (actual - expected).norm() < triton_check.TOLERANCE * expected.norm()


@pytest.mark.parametrize("architecture", [80, 90])
@pytest.mark.parametrize("group_size", [None, 16, 32, 64], ids=["matching", "16", "32", "64"])
def test_kernels_compile_without_register_spills(architecture, group_size, tmp_path):
    from bench_plugins.methods.hybrid.triton_kernels import block_matching, shrinkage

    kernel, warp_count = block_matching.match_kernel, block_matching.WARP_COUNT
    constants = {"SEARCH_WINDOW": SEARCH_WINDOW, "TRACKING_WINDOW": TRACKING_WINDOW}
    if group_size:
        kernel, warp_count = shrinkage.shrinkage_kernel, shrinkage.WARP_COUNTS[group_size]
        constants = {"GROUP_SIZE": group_size, "BLOCK_WIDTH": shrinkage.BLOCK_WIDTH}
    types = {
        **dict.fromkeys(("clip_ptr", "guide_ptr", "distances_ptr", "window_ptr", "thresholds_ptr"), "*fp32"),
        **dict.fromkeys(("offsets_ptr", "candidates_ptr"), "*i32"),
        **dict.fromkeys(("references_ptr", "groups_ptr", "output_ptr"), "*i64"),
        **dict.fromkeys(("leave_one_out", "relative_threshold", "min_diagonal"), "fp32"),
        **dict.fromkeys(constants, "constexpr"),
    }
    signature = {name: types.get(name, "i32") for name in inspect.signature(kernel.fn).parameters}
    compiled = triton.compile(
        triton.compiler.ASTSource(kernel, signature, constants),
        target=triton.backends.compiler.GPUTarget("cuda", architecture, 32),
        options={"num_warps": warp_count},
    )
    (tmp_path / "kernel.cubin").write_bytes(compiled.asm["cubin"])
    cuobjdump = Path(triton.__file__).parent / "backends/nvidia/bin/cuobjdump"
    usage = subprocess.check_output([cuobjdump, "-res-usage", tmp_path / "kernel.cubin"], text=True)
    assert re.findall(r"(?:STACK|LOCAL):(\d+)", usage) == ["0", "0"], usage


if __name__ == "__main__":
    check_kernels("cpu", 1)
