"""Runs a command on a problem file, and reads the estimate that it writes."""

import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, ClassVar, Literal

import torch
from annotated_types import Gt

import bench
from bench_plugins.methods.external.scripts import find_command_files

INPUT_FIELD, OUTPUT_FIELD = "{input}", "{output}"
MAX_LOG_BYTES = 4000
"""The length of the end of a failed command's output that is shown."""


@dataclass(frozen=True, kw_only=True)
class External:
    """Runs a program in any language on a problem file. Its time includes the program's startup."""

    on_request: ClassVar[bool] = True

    command: list[str]
    """The program and its arguments, run without a shell in the working directory. `{input}` is replaced by
    the path of the problem file, and `{output}` by the path to write the estimate to."""
    format: Literal["mat", "npz"] = "mat"
    """The format of both files. Arrays are (H, W, C, T) in mat, and (T, C, H, W) in npz."""
    files: list[bench.File] = field(default_factory=list)
    """Further files or directories that the program reads, such as weights. A change reruns its cells."""
    layout: str | None = None
    """The axis order of the estimate, if it is not that of `format`."""
    variable: str | None = None
    """The name of the estimate in the output file. Default: `estimate`, or the only array of its size."""
    white: Annotated[float, Gt(0)] | None = None
    """The stored value that maps to intensity 1. Default: 1 or 255, whichever fits the measurements."""
    trained_on: list[str] = field(default_factory=list)
    """The names or paths of the videos that the program was trained on. Testing on them is refused."""

    def __post_init__(self) -> None:
        for name in (INPUT_FIELD, OUTPUT_FIELD):
            if not any(name in argument for argument in self.command):
                raise ValueError(f'command must contain {name}, as in ["solve", "{{input}}", "{{output}}"].')
        if shutil.which(self.command[0]) is None:
            raise ValueError(
                f"there is no executable '{self.command[0]}'. Give each argument as an item of command."
            )

    @cached_property
    def input_files_by_parameter(self) -> dict[str, list[Path]]:
        """The files whose content is part of a cell's cache key."""
        return {"command": find_command_files(self.command), "trained_on": []}

    def prepare(self, setup: bench.Setup) -> None:
        """Imports the file readers and writers, so that this is not timed as part of the program."""
        import h5py  # noqa: F401
        import scipy.io  # noqa: F401

        _ = bench.read_estimate, bench.write_problem  # bench imports its public names on first use

    def reconstruct(self, problem: bench.Problem) -> bench.Result:
        if not hasattr(problem.operator, "export_arrays"):
            raise bench.Skip(f"The operator {type(problem.operator).__name__} has no `export_arrays()`.")
        bench.record_backend("external")
        with tempfile.TemporaryDirectory(dir=os.environ.get("BENCH_CELL_TMPDIR")) as directory:
            input_path, output_path = (
                Path(directory, f"{name}.{self.format}") for name in ("input", "output")
            )
            bench.write_problem(problem, input_path)
            arguments = [
                argument.replace(INPUT_FIELD, str(input_path)).replace(OUTPUT_FIELD, str(output_path))
                for argument in self.command
            ]
            _run_command(arguments, output_path, problem.device)
            layout = self.layout or {"mat": "HWCT", "npz": "TCHW"}[self.format]
            try:
                result = bench.read_estimate(
                    output_path, problem, layout=layout, variable=self.variable, white=self.white
                )
            except bench.UsageError as error:  # this method has parameters in place of the flags
                raise bench.UsageError(str(error).replace(" --", " the parameter ")) from None
        return bench.Result(torch.as_tensor(result.frames, device=problem.device), result.extras)


def _run_command(arguments: list[str], output_path: Path, device: torch.device) -> None:
    """Raises RuntimeError, with the end of the command's output, unless it succeeds and writes its file."""
    with tempfile.TemporaryFile() as log:
        status = subprocess.call(
            arguments, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=_make_environment(device)
        )
        if status == 0 and output_path.exists():
            return
        log.seek(max(0, log.seek(0, os.SEEK_END) - MAX_LOG_BYTES))
        text = log.read().decode(errors="replace").strip()
    print(text, file=sys.stderr)
    cause = f"exited with status {status}" if status else f"did not write the file {OUTPUT_FIELD}"
    lines = text.splitlines() or ["It printed nothing."]
    error_line = next((line for line in lines if "error" in line.lower()), lines[-1])
    raise RuntimeError(f"{Path(arguments[0]).name} {cause}: {error_line}")


def _make_environment(device: torch.device) -> dict[str, str]:
    """Exposes only the cell's `device` to CUDA, so that the program runs on the hardware in the record."""
    visible_device = ""
    if device.type == "cuda":
        visible_devices, index = os.environ.get("CUDA_VISIBLE_DEVICES"), device.index or 0
        visible_device = visible_devices.split(",")[index] if visible_devices else str(index)
    return {**os.environ, "CUDA_VISIBLE_DEVICES": visible_device}
