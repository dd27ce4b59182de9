"""The parts of gpu.py, which starts this script once for each, with `PartRunner`'s fields as JSON."""

import itertools
import json
import os
import platform
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

import bench
from gpu_report import TORCH_FORM_SUFFIX, Row, append_result

CELL_COLUMNS = (
    *(
        "method",
        "task",
        "video",
        "shape",
        "seed",
        "status",
        "device",
        "precision",
        "backend",
        "psnr",
        "steps",
    ),
    *("seconds", "setup_seconds", "gpu_memory_mb", "busy", "shared"),
    *("backend_fallback", "nondeterministic_operations", "message"),
)
SCORED_METHODS = {
    "hybrid": "hybrid",
    "joint": "joint[steps=500]",
    "joint-lowrank": "joint-lowrank[steps=500]",
    "deep-decoder-up": "deep-decoder-up",
    "deep-decoder-op-short": "deep-decoder-op[steps=200]",
}
"""The step counts are reduced where the CPU would take minutes."""
SNAPSHOT_OPTIONS = {"tasks": "sci", "videos": "cockatoo", "size": 256, "frames": 8, "color": False}
SCORE_OPTIONS = {"tasks": "inpaint,cs", "videos": "cockatoo", "size": 64, "frames": 8, "color": False}


def shorten_method(method: str) -> str:
    """Returns the selection `method`, such as `joint[steps=500]`, with `steps=2`."""
    name, *parameters = method.replace("]", "").split("[")
    parameters = ["steps=2", *(text for text in parameters if not text.startswith("steps="))]
    return name if name == "backprojection" else f"{name}[{','.join(parameters)}]"


@dataclass
class PartRunner:
    """Has a method `run_NAME` for each part. The fields are the options of gpu.py."""

    part: str
    device: str
    runs: str
    output: str
    tiny: bool
    cores: list[int]
    has_failed: bool = False

    def record(self, table: str, row: Row) -> None:
        append_result(Path(self.output), self.part, table, row)
        print(table, row)

    @contextmanager
    def continue_on_error(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            traceback.print_exc()
            self.record("errors", {"error": f"{type(error).__name__}: {error}"[:300]})
            self.has_failed = True

    def run_cells(self, name: str, table: str = "cells", **options: Any) -> None:
        """Calls `bench.run` with the results directory `name`, and records its cells even if interrupted."""
        out = Path(self.runs, name)
        if self.tiny:
            methods = {label: shorten_method(method) for label, method in options["methods"].items()}
            options |= {"methods": methods, "size": 16, "frames": 4, "jobs": 1}
        with self.continue_on_error():
            try:
                bench.run(**{"device": self.device, "out": out} | options)
            finally:
                with suppress(bench.UsageError):  # no cell was requested
                    for row in json.loads(bench.load(out).rows.to_json(orient="records")):
                        self.record(table, {column: row.get(column) for column in CELL_COLUMNS})
                        self.has_failed |= row["status"] in ("failed", "timeout")

    def run_command(self, *arguments: str, **options: Any) -> None:
        self.has_failed |= subprocess.run([sys.executable, "-m", *arguments], **options).returncode != 0

    def run_steps(self) -> None:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # as in a cell
        import torch

        import networks
        from bench.execution import backends, devices, nvml, torch_setup
        from bench.store.provenance import describe_machine, get_commit
        from timing import Clock

        clock, is_gpu = Clock(self.device), self.device != "cpu"
        machine = {"gpu": torch.cuda.get_device_name(self.device) if is_gpu else None}
        machine |= {"driver": nvml.get_driver_version(), "cpu": describe_machine()["cpu"]}
        versions = {"python": platform.python_version(), "torch": torch.__version__, "commit": get_commit()}
        self.record("machine", machine | versions)
        benchmarks = sorted(networks.list_step_benchmarks(is_gpu), key=lambda benchmark: benchmark.size)
        if self.tiny:
            benchmarks = [replace(benchmark, size=8, sample_count=1) for benchmark in benchmarks[:5]]
        # The baselines run first, while torch's settings are still at their defaults.
        baseline_seconds = [networks.measure_baseline_step(benchmark, clock)[0] for benchmark in benchmarks]
        torch_setup.configure_torch(torch.device(self.device), torch.get_num_threads())
        hardware = devices.find_hardware(self.device, "auto", None, None)
        for is_default, (benchmark, baseline) in itertools.product(
            (True, False), zip(benchmarks, baseline_seconds, strict=True)
        ):
            precision = hardware.get_placement(benchmark.method).precision
            if not is_default and precision == "fp32":
                continue
            with self.continue_on_error():
                backends.usage.reset()
                precision = precision if is_default else "fp32"
                seconds = networks.time_method_step(benchmark, clock, precision)
                row = {"method": benchmark.name, "size": benchmark.size, "precision": precision}
                row |= {
                    "baseline_ms": 1e3 * baseline,
                    "bench_ms": 1e3 * seconds,
                    "speedup": baseline / seconds,
                }
                row |= {"target": benchmark.target_speedup if is_default else None}
                self.record("steps", row | backends.usage.get_readings())

    def run_hybrid(self) -> None:
        methods = {"hybrid": "hybrid", "hybrid" + TORCH_FORM_SUFFIX: "hybrid[triton=false]"}
        self.run_cells("hybrid-sci", methods=methods, seeds=[0, 1], **SNAPSHOT_OPTIONS)
        self.run_cells(
            "hybrid-color", methods=methods, tasks="inpaint", videos="cockatoo", size=256, frames=32
        )

    def run_overhead(self) -> None:
        from bench.store.rows import read_rows

        options = SCORE_OPTIONS | {"tasks": "inpaint", "frames": 32}
        for method in ("backprojection", "joint[steps=5]"):
            with tempfile.TemporaryDirectory() as out:
                sizes = {"size": 16, "frames": 2} if self.tiny else {}
                bench.run(methods=method, seeds=range(4), device=self.device, out=out, **options | sizes)
                records = sorted((row.record for row in read_rows(out)), key=lambda record: record.time)
            overheads = [
                (datetime.fromisoformat(record.time) - datetime.fromisoformat(previous.time)).total_seconds()
                - record.readings["seconds"]
                for previous, record in itertools.pairwise(records)
            ]
            row = {"measurement": f"overhead of a cell of {method}", "seconds": statistics.median(overheads)}
            self.record(
                "durations", row | {"target": 1.5, "setup_seconds": records[-1].readings["setup_seconds"]}
            )

    def run_scores(self) -> None:
        # Only the scores are used, so the cells can share the GPU.
        options = SCORE_OPTIONS | {"jobs": min(4, len(self.cores))}
        methods = SCORED_METHODS | {"deep-decoder-op": "deep-decoder-op"}
        self.run_cells("scores", methods=methods, **options)
        bf16_methods = {
            label: methods[label] for label in methods if label.startswith(("joint", "deep-decoder-op"))
        }
        self.run_cells("scores-fp32", methods=bf16_methods, precision="fp32", **options)

    def run_cpu_scores(self) -> None:
        jobs = max(1, len(self.cores) - 2)
        self.run_cells(self.part, methods=SCORED_METHODS, device="cpu", jobs=jobs, threads=1, **SCORE_OPTIONS)

    def run_cpu_sci(self) -> None:
        self.run_cells(self.part, methods={"hybrid": "hybrid"}, device="cpu", threads=2, **SNAPSHOT_OPTIONS)

    def run_tests(self) -> None:
        paths = [
            str(path) for path in sorted(Path("tests").rglob("test_*.py")) if "mark.gpu" in path.read_text()
        ]
        # The parts `scores` and `checks` cover the slowest test.
        options = ["-m", "gpu", "-k", "not scores_match_cpu", "-v", "--tb=short", "-p", "no:cacheprovider"]
        self.run_command("pytest", *options, "--continue-on-collection-errors", *paths)

    def run_readme(self) -> None:
        arguments = ["run", "--methods", "all", "--tasks", "inpaint,cs"]
        if self.tiny:
            arguments = ["run", "--methods", "backprojection", "--size", "16", "--tasks", "inpaint"]
        with tempfile.TemporaryDirectory() as directory:
            names = ("BENCH_CACHE", "NUMBA_CACHE_DIR", "TRITON_CACHE_DIR")
            environment = os.environ | {name: f"{directory}/{name}" for name in names}
            start_time = time.perf_counter()
            self.run_command(
                "bench", *arguments, "--device", self.device, "--out", f"{directory}/out", env=environment
            )
            seconds = time.perf_counter() - start_time
        self.record(
            "durations", {"measurement": f"bench {' '.join(arguments)}", "seconds": seconds, "target": 90}
        )

    def run_checks(self) -> None:
        self.run_command("bench", "check", "backprojection" if self.tiny else "all")

    def run_paper(self) -> None:
        subset = (
            {"methods": {"backprojection": "backprojection"}, "videos": "walking", "seeds": 0}
            if self.tiny
            else {}
        )
        self.run_cells(self.part, table="paper", suite="paper", **subset)


if __name__ == "__main__":
    runner = PartRunner(**json.loads(sys.argv[1]))
    os.sched_setaffinity(0, runner.cores)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits SIG_IGN.
    with runner.continue_on_error():
        getattr(runner, f"run_{runner.part.replace('-', '_')}")()
    sys.exit(runner.has_failed)
