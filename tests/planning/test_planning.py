"""Suites, labels, sweeps, and input validation."""

import json
import re
from pathlib import Path

import pytest

import bench
from bench.cli import merge_comma_arguments
from bench.runner.run import Run, RunOptions
from bench_plugins.methods.generative.joint import Joint
from bench_plugins.methods.total_variation.tval3d import Tval3d
from helpers import METHODS, Mixing


def make_cells(**options):
    return Run(RunOptions(**options)).grid.cells


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": "jiont"}, "Did you mean 'joint'? Valid choices: backprojection, tval3d"),
        ({"tasks": "inpainting"}, "Valid choices: denoise, inpaint, cs"),
        ({"videos": "cockato"}, "Valid choices: rotating-mnist, cockatoo, bunny"),
        ({"suite": "quik"}, "Did you mean 'quick'?"),
        ({"methods": "joint", "set": ["joint.step=3"]}, "Valid choices: steps, early_stop"),
        ({"methods": "joint", "set": ["joint.steps=0"]}, "joint.steps must be an integer >= 1, not '0'"),
        ({"methods": "joint", "set": ["joint.steps=1.5"]}, "must be an integer"),
        ({"methods": "joint", "set": ["joint.steps=true"]}, "must be an integer"),
        ({"methods": "joint", "set": ["joint.code_rate=nan"]}, "must be a number > 0"),
        ({"methods": "joint", "set": ["joint.start=circle"]}, "one of random, line"),
        ({"methods": "joint", "set": ["joint.steps=1", "joint.steps=2"]}, "set twice"),
        ({"methods": "latent", "set": ["latent.weights=none.pt"]}, "there is no file or directory 'none.pt'"),
        ({"methods": "latent", "set": ["latent.train_on=folder"]}, "data is required with"),
        ({"set": ["joint.steps=3"]}, "Valid choices: backprojection, inpaint, cockatoo"),
        ({"set": ["inpaint.rate=1.2"]}, "a number > 0 and <= 1"),
        ({"set": ["inpaint"]}, "NAME.PARAM=VALUE"),
        ({"methods": ""}, "No method is selected"),
        ({"size": "0"}, "size must be an integer >= 1, or HxW, or native"),
        ({"size": 50_000}, "the limit is 8192"),
        ({"frames": 161}, "has 160 frames"),
        ({"seeds": "0,-1"}, "seed must be an integer >= 0"),
        ({"seeds": range(10**9)}, "the limit is 100,000"),
        (
            {"methods": "joint", "set": {"joint.steps": range(1, 1001), "joint.init_seed": range(1000)}},
            "limit",
        ),
        ({"device": "tpu"}, "Valid choices: auto, cpu"),
        ({"precision": "fp16"}, "Valid choices: auto, fp32, bf16"),
        ({"jobs": 0}, "jobs must be"),
        ({"timeout": -1}, "timeout must be"),
    ],
)
def test_invalid_options_are_rejected_before_any_write(run, options, message):
    with pytest.raises(bench.UsageError, match=re.escape(message)):
        run(**options)
    assert not Path("out").exists()


def test_default_suite_is_quick_and_flags_override_it():
    quick_cells = make_cells(methods="all", tasks="inpaint,cs")
    assert {(cell.video.label, cell.video.clip.shape) for cell in quick_cells} == {
        ("cockatoo", (16, 3, 64, 64))
    }
    assert len({cell.method.label for cell in quick_cells}) == len(METHODS)
    (cell,) = make_cells(methods="joint", tasks="denoise", seeds="7", size="32x48", color=False)
    assert (cell.seed, cell.video.clip.shape) == (7, (16, 1, 32, 48))
    assert cell.method.values["steps"] < cell.method.changed_defaults["steps"]


def test_videos_without_suite_use_plugin_defaults():
    planned_run = Run(RunOptions(videos="rotating-mnist", methods="joint", tasks="cs"))
    (cell,) = planned_run.grid.cells
    assert (cell.method.changed_defaults, cell.seed, cell.video.clip.shape) == ({}, 0, (32, 1, 64, 64))
    assert planned_run.results_directory == Path("results/runs/custom")


def test_only_swept_parameters_appear_in_labels():
    settings = ["Joint_LowRank.rank=2, 4", "joint-lowrank.steps=5", "cs.snr=none,20"]
    grid = make_cells(videos="bunny", methods=" Joint_LowRank , tval3d[temporal=2]", tasks="cs", set=settings)
    assert [(cell.method.label, cell.task.label) for cell in grid] == [
        (method, task)
        for task in ("cs[snr=none]", "cs[snr=20]")
        for method in ("joint-lowrank[rank=2]", "joint-lowrank[rank=4]", "tval3d[temporal=2]")
    ]
    assert (grid[0].method.instance.rank, grid[0].method.instance.steps) == (2, 5)


def test_bracketed_list_is_one_value(plugin):
    header = "from dataclasses import dataclass"
    file = plugin(header=header, mine="")
    file.write_text(
        file.read_text().replace("class mine:", "@dataclass\nclass mine:\n    widths: tuple[int, ...] = (1,)")
    )
    grid = make_cells(
        videos="bunny", methods="mine", tasks="cs", plugins=[file], set=["mine.widths=[1,2],[3]"]
    )
    assert {cell.method.label: cell.method.instance.widths for cell in grid} == {
        "mine[widths=[1,2]]": (1, 2),
        "mine[widths=[3]]": (3,),
    }


SUITE = """
seeds = [3]
size = 16
frames = 4
gray = true

[videos.bunny]
[videos.late]
use = "bunny"
start = 9
size = 12

[tasks.cs]
[tasks.holes]
use = "inpaint"
rate = [0.1, 0.5]

[methods.small]
use = "tval3d"
steps = 4
tasks.holes = { steps = 8 }
"""


@pytest.mark.parametrize("text", [SUITE, "\ufeff" + SUITE.replace("\n", "\r\n")])
def test_toml_tables_in_a_suite_define_labels(text):
    Path("mine.toml").write_bytes(text.encode())
    rows = bench.run(suite="mine.toml", debug=True, quiet=True)
    assert set(rows.method) == {"small"}
    steps = {row.task: json.loads(row.params)["steps"] for row in rows.itertuples()}
    assert steps == {"cs": 4, "holes[rate=0.1]": 8, "holes[rate=0.5]": 8}
    assert dict(zip(rows.video, rows["shape"], strict=True)) == {"bunny": "4x1x16x16", "late": "4x1x12x12"}
    assert {cell.method.values["steps"] for cell in make_cells(suite="mine.toml", set=["small.steps=2"])} == {
        2
    }
    assert {cell.video.clip.shape[2] for cell in make_cells(suite="mine.toml", size=20)} == {20}
    assert Run(RunOptions(suite="mine.toml")).results_directory == Path("results/runs/mine")


def test_suite_ignores_case_comments_and_bom():
    irregular_suite = SUITE.replace("\n", "  # note\r\n").replace("[3]", '"3, "').replace("tval3d", " TVAL3D")
    for word in ("seeds", "gray", "use", "bunny]", "tasks.", "holes =", "steps", "methods", "cs"):
        irregular_suite = irregular_suite.replace(word, word.title())
    Path("Typed.TOML").write_bytes(irregular_suite.encode("utf-8-sig"))
    Path("clean.toml").write_text(SUITE)
    assert [(cell.key, cell.id) for cell in make_cells(suite="Typed.TOML")] == [
        (cell.key, cell.id) for cell in make_cells(suite="clean.toml")
    ]
    Path("wide.toml").write_text(SUITE, "utf-16")
    with pytest.raises(bench.UsageError, match="not UTF-8"):
        make_cells(suite="wide.toml")


def test_comma_arguments_split_by_the_shell_are_merged():
    command_line = "run --methods joint, tval3d , hybrid --seeds=0, 1, --set cs.snr=5, -5 --dry-run"
    assert " ".join(merge_comma_arguments(command_line.split())) == (
        "run --methods joint,tval3d,hybrid --seeds=0,1, --set cs.snr=5,-5 --dry-run"
    )
    assert merge_comma_arguments(["report", "a,", "b"]) == ["report", "a,", "b"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("steps = 4", "steps = 4\nSteps = 5", "duplicate keys"),
        ("size = 12", "gray = true\ncolor = true", "either gray or color"),
        ("size = 12", "sise = 12", "Did you mean 'size'?"),
        ("rate =", "rat =", "Did you mean 'rate'?"),
        ("seeds", "seed", "Did you mean 'seeds'?"),
        ("steps = 4", "step = 4", "Did you mean 'steps'?"),
        ("tasks.holes =", "tasks.hole =", "Did you mean 'holes'?"),
        ('"tval3d"', '"tv"', "Unknown method 'tv'"),
        ("[3]", "[3", "Cannot read the suite"),
    ],
)
def test_invalid_suite_reports_the_cause(old, new, message):
    Path("mine.toml").write_text(SUITE.replace(old, new))
    with pytest.raises(bench.UsageError, match=re.escape(message)):
        make_cells(suite="mine.toml")


def test_auto_device_selects_every_gpu(monkeypatch):
    from bench.execution.devices import find_hardware

    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setattr("torch.cuda.get_device_capability", lambda device: (8, 0))
    hardware = find_hardware("auto", "auto", None, None)
    assert hardware.slots == ("cuda:0", "cuda:1")
    joint_placement, tval3d_placement = hardware.get_placement(Joint()), hardware.get_placement(Tval3d())
    assert (joint_placement.device_type, joint_placement.precision) == ("cuda", "bf16")
    assert (tval3d_placement.device_type, tval3d_placement.precision) == ("cpu", "fp32")
    assert find_hardware("cuda:1", "fp32", 2, None).slots == ("cuda:1", "cuda:1")
    monkeypatch.setattr("torch.cuda.get_device_capability", lambda device: (7, 5))
    assert find_hardware("auto", "auto", None, None).default_placement.precision == "fp32"


def test_set_applies_to_all_labels_that_do_not_fix_the_parameter():
    options = {"videos": "bunny", "tasks": "cs", "set": ["joint.steps=3"]}
    assert [
        cell.method.values["steps"]
        for cell in make_cells(methods="joint,joint[start=line],joint[steps=9]", **options)
    ] == [3, 3, 9]
    with pytest.raises(bench.UsageError, match="fixes it"):
        make_cells(methods="joint[steps=9]", **options)


def test_task_label_does_not_affect_cell_identity():
    (unlabeled,), (labeled,) = (
        make_cells(videos="bunny", methods="joint", tasks=tasks) for tasks in (Mixing, {"other": Mixing})
    )
    assert unlabeled.id == labeled.id


def test_instance_with_non_parameter_state_is_rejected():
    method = Joint()
    object.__setattr__(method, "network", 1)
    with pytest.raises(bench.UsageError, match="has the attribute 'network'"):
        make_cells(videos="bunny", methods=method)
