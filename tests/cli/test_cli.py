import csv
import io
import subprocess
import sys
from pathlib import Path

import pandas as pd

import bench
from bench.cli import COMMANDS
from helpers import METHODS, SMALL_RUN_ARGUMENTS, TASKS


def test_run_prints_three_tables_and_the_results_directory(cli):
    arguments = (
        "run",
        *SMALL_RUN_ARGUMENTS,
        "--methods",
        "backprojection,tval3d",
        "--tasks",
        "inpaint, cs",
        "--seeds",
        "0,1",
    )
    assert cli(*arguments, "--dry-run").stdout.count("(new)") == 8
    assert not Path("out").exists()
    process = cli(*arguments, "--set", "tval3d.steps=40")
    assert process.returncode == 0
    assert (
        process.stdout.index("PSNR (dB), mean ±")
        < process.stdout.index("Peak memory")
        < process.stdout.index("Time (s)")
    )
    assert process.stdout.count("Reduced step count: tval3d steps=40 (default 2000)") == 3
    assert process.stdout.count("cockatoo: 4 frames, 16x16 color") == 3
    assert "remaining" in process.stderr
    assert "Results are in out" in process.stderr
    assert cli("report", "out").stdout == process.stdout

    exported = cli("export", "out").stdout
    required = (
        "method task video seed params status psnr psnr_frames ssim seconds setup_seconds peak_memory_mb"
    )
    assert {*required.split(), "device", "precision", "message"} <= set(
        next(csv.reader(io.StringIO(exported)))
    )
    rows = bench.load("out").rows
    pd.testing.assert_frame_equal(
        pd.read_csv(io.StringIO(exported)).drop(columns="message"), rows.drop(columns="message")
    )


def test_bad_usage_exits_with_status_2_without_traceback(cli):
    for arguments in (
        ("run", "--methods", "jiont"),
        ("run", "--colour"),
        ("export", "nowhere"),
        ("report", "."),
    ):
        process = cli(*arguments)
        assert (process.returncode, process.stdout) == (2, "")
        assert "Error" in process.stderr
        assert "Traceback" not in process.stderr


def test_list_shows_names_parameters_and_origin(cli, plugin):
    listing = cli("list", "--plugin", plugin(mine="")).stdout
    for name in (*METHODS, *TASKS, "cockatoo", "quick"):
        assert f"  {name}  (video-recon-bench)" in listing
    assert "mine  (mine.py)" in listing
    assert "rank = 4" in listing


def test_reading_results_never_imports_torch(run):
    run()
    for arguments in (["--help"], ["export", "out"], ["report", "out", "--format", "latex"]):
        process = subprocess.run(
            [sys.executable, "-X", "importtime", "-m", "bench", *arguments], capture_output=True
        )
        assert process.returncode == 0
        assert b" typer" in process.stderr
        assert b" torch" not in process.stderr


def test_debug_run_exits_without_leak_report(cli):
    process = cli("run", *SMALL_RUN_ARGUMENTS, "--methods", "backprojection", "--tasks", "inpaint", "--debug")
    assert process.returncode == 0
    assert "leaked" not in process.stderr


def test_help_shows_every_command_summary_in_full(cli):
    text = " ".join(cli("--help").stdout.split())
    for name, command in COMMANDS.items():
        assert f"{name} {' '.join(command.__doc__.split('\n\n')[0].split())}" in text
    assert "..." not in text.partition("Commands")[2]
