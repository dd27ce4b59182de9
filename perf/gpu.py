"""Checks and measures bench on a GPU. It runs from the checkout, and needs no network access.

The parts run in the order below, each in its own process. A part that fails does not stop the others.
Repeating the command resumes it: finished parts and stored cells are not run again.
"""

import argparse
import json
import os
import re
import signal
import subprocess
import sys
import time
import tomllib
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from gpu_report import append_result, read_results, write_report

ROOT = Path(__file__).resolve().parents[1]
PARTS = {
    "steps": "one step of each network, against plain PyTorch at its defaults",
    "hybrid": "one SCI snapshot and one color clip, with Triton kernels and with plain PyTorch",
    "overhead": "the time that a cell takes in addition to its method",
    "scores": "the PSNR of each method, in the default precision and in fp32",
    "cpu-scores": "the cells of `scores` on the CPU, for comparison",
    "cpu-sci": "the SCI snapshot of `hybrid` on the CPU, for comparison",
    "tests": "the tests that need a GPU",
    "readme": "the README's command, with cold caches",
    "checks": "`bench check all`",
    "paper": "the 630 cells of the suite `paper`, which needs its clips (`bench data fetch`)",
}
BACKGROUND_PARTS, BACKGROUND_CORE_COUNT = ("cpu-scores", "cpu-sci"), 8
"""With at least twice this many cores, these parts run on cores of their own, concurrently with the rest."""
TYPICALLY_MISSING = ("av", "nvidia-ml-py", "pooch", "pydantic", "tomlkit")
"""The dependencies that GPU images often lack."""
OPTIONAL_DEPENDENCIES = ("imagecodecs", "optuna")
"""The dependencies that no part uses."""
SHUTDOWN_SECONDS, MIN_PART_SECONDS = 5, 10


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="parts:\n" + "\n".join(f"  {name:12}{summary}" for name, summary in PARTS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help="default: all")
    add("--device", default="cuda:0", help="cuda:N, or cpu to test this script (default: %(default)s)")
    add("--runs", type=Path, default=ROOT / "results/runs/gpu", help="the directory for the cells")
    add("--output", type=Path, help="the directory for report.md, results.jsonl and log.txt (default: RUNS)")
    add("--budget", type=float, default=1e6, metavar="SECONDS", help="the time limit of the whole command")
    add("--part-timeout", type=float, default=1e6, metavar="SECONDS", help="the time limit of each GPU part")
    add("--wheels", type=Path, metavar="DIRECTORY", help="wheels to use without installing them")
    add("--list-wheels", action="store_true", help="print the command that downloads those wheels, and exit")
    add("--tiny", action="store_true", help="use tiny clips and few steps, to test this script")
    options = parser.parse_args()
    if unknown_parts := [name for name in options.parts if name not in PARTS]:
        parser.error(f"unknown part '{unknown_parts[0]}'. The parts are: {', '.join(PARTS)}.")
    if options.wheels and not any(options.wheels.glob("*.whl")):
        parser.error(f"--wheels: there is no .whl file in '{options.wheels}'.")
    options.runs, options.output = options.runs.resolve(), (options.output or options.runs).resolve()
    return options


def is_installed(name: str, search_path: list[str]) -> bool:
    return any(True for _ in metadata.distributions(name=name, path=search_path))


def find_missing_dependencies(search_path: list[str]) -> list[str]:
    requirements = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    names = [re.split(r"[^\w-]", requirement)[0] for requirement in requirements]
    return [
        name for name in names if name not in OPTIONAL_DEPENDENCIES and not is_installed(name, search_path)
    ]


def format_download_command(names: list[str], python_version: str) -> str:
    platforms = " ".join(f"--platform manylinux_2_{minor}_x86_64" for minor in (17, 27, 28))
    options = f"--only-binary=:all: --python-version {python_version} {platforms}"
    return f"pip download --dest wheels {options} {' '.join(names)}"


def make_search_path(runs_directory: Path, wheel_directory: Path | None) -> list[str]:
    """Returns the directories from which the parts import this checkout, its entry point and the wheels."""
    site_directory = runs_directory / "site-packages"
    for wheel in wheel_directory.glob("*.whl") if wheel_directory else ():
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(site_directory)
    if not is_installed("video-recon-bench", sys.path):
        dist_info = site_directory / "video_recon_bench-0.dist-info"
        dist_info.mkdir(parents=True, exist_ok=True)
        (dist_info / "METADATA").write_text("Metadata-Version: 2.1\nName: video-recon-bench\nVersion: 0\n")
        (dist_info / "entry_points.txt").write_text("[bench.plugins]\nbuiltin = bench_plugins\n")
    return [str(directory) for directory in (ROOT, ROOT / "plugins", site_directory)]


def run_part(name: str, options: argparse.Namespace, deadline: float, cores: list[int]) -> None:
    """Runs the part `name` on `cores`, and records its status. `deadline` is monotonic."""
    start_time = time.monotonic()
    part_timeout = options.budget if name in BACKGROUND_PARTS else options.part_timeout
    timeout = min(part_timeout, deadline - start_time - SHUTDOWN_SECONDS)
    if timeout < min(options.part_timeout, MIN_PART_SECONDS):
        return
    append_result(options.output, name, "parts", {"status": "started"})
    settings = {"part": name, "cores": cores} | {
        key: getattr(options, key) for key in ("device", "runs", "output", "tiny")
    }
    with (options.output / "log.txt").open("a") as log:
        print(f"=== {name}", file=log, flush=True)
        command = [sys.executable, "-u", str(ROOT / "perf/gpu_parts.py"), json.dumps(settings, default=str)]
        process = subprocess.Popen(command, stdout=log, stderr=log, cwd=ROOT, start_new_session=True)
    try:
        status = "failed" if process.wait(timeout) else "ok"
    except subprocess.TimeoutExpired:
        status = "timeout"
    finally:
        # SIGINT lets the part record the cells that have finished.
        for stop_signal in (signal.SIGINT, signal.SIGKILL):
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, stop_signal)
                process.wait(SHUTDOWN_SECONDS - 1)
    seconds = round(time.monotonic() - start_time)
    append_result(options.output, name, "parts", {"status": status, "seconds": seconds})
    write_report(options.output)
    print(f"{name}: {status} after {seconds} s", flush=True)


def main() -> int:
    options = parse_options()
    deadline = time.monotonic() + options.budget
    if options.list_wheels:
        print(format_download_command(list(TYPICALLY_MISSING), "3.12"))
        return 0
    options.output.mkdir(parents=True, exist_ok=True)
    search_path = make_search_path(options.runs, options.wheels)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*search_path, os.environ.get("PYTHONPATH")]))
    if missing := find_missing_dependencies([*search_path, *sys.path]):
        command = format_download_command(missing, "{}.{}".format(*sys.version_info))
        print(f"Some parts may fail. Run `{command}` with network access, then pass --wheels wheels.")

    def list_unfinished_parts() -> list[str]:
        statuses = {row["part"]: row["status"] for row in read_results(options.output).get("parts", [])}
        return [name for name in options.parts or PARTS if statuses.get(name) != "ok"]

    parts, cores = list_unfinished_parts(), sorted(os.sched_getaffinity(0))
    has_spare_cores = len(cores) >= 2 * BACKGROUND_CORE_COUNT
    background_parts = [name for name in parts if name in BACKGROUND_PARTS and has_spare_cores]
    with ThreadPoolExecutor() as pool:
        for name in background_parts:
            pool.submit(run_part, name, options, deadline, cores[-BACKGROUND_CORE_COUNT:])
        for name in parts:
            if name not in background_parts:
                run_part(
                    name, options, deadline, cores[:-BACKGROUND_CORE_COUNT] if has_spare_cores else cores
                )
    print(f"\n{write_report(options.output)}\nThe report and the log are in {options.output}.")
    if unfinished_parts := list_unfinished_parts():
        print(f"Not finished: {', '.join(unfinished_parts)}. Repeat the command to resume.")
    return 1 if unfinished_parts else 0


if __name__ == "__main__":
    sys.exit(main())
