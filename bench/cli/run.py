"""The `bench run` command."""

import logging
import sys
from pathlib import Path
from typing import Annotated

from typer import Context, Exit, Option

from bench.cli.options import (
    Background,
    Cluster,
    Color,
    Device,
    Frames,
    Gray,
    Jobs,
    Layout,
    Matrix,
    Overrides,
    Plugins,
    Precision,
    Seeds,
    Size,
    Start,
    Tasks,
    Threads,
    Timeout,
    Variable,
    Videos,
    White,
    YuvFormat,
    YuvSize,
    collect_keywords,
)
from bench.utils.log import log
from bench.utils.text import strip_control_characters


def run_benchmark(
    context: Context,
    suite: Annotated[
        str | None,
        Option(metavar="NAME|FILE.toml", help="The suite to run. Default: quick, unless --videos is given."),
    ] = None,
    methods: Annotated[
        list[str] | None, Option(metavar="all|A,B", help="The methods, by name or label. Default: all.")
    ] = None,
    tasks: Tasks = None,
    videos: Videos = None,
    seeds: Seeds = None,
    size: Size = None,
    frames: Frames = None,
    start: Start = None,
    gray: Gray = False,
    color: Color = False,
    layout: Layout = None,
    variable: Variable = None,
    white: White = None,
    background: Background = None,
    matrix: Matrix = None,
    yuv_size: YuvSize = None,
    yuv_format: YuvFormat = None,
    set: Overrides = None,
    params: Annotated[
        Path | None,
        Option(metavar="FILE.toml", help="Use the tuned parameters that `bench tune` wrote to this file."),
    ] = None,
    plugins: Plugins = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The results directory. Default: results/runs/SUITE.")
    ] = None,
    reuse: Annotated[
        list[Path] | None,
        Option(
            metavar="DIR",
            help="Copy matching finished cells from this results directory instead of running them. May be "
            "repeated.",
        ),
    ] = None,
    device: Device = "auto",
    precision: Precision = "auto",
    jobs: Jobs = None,
    threads: Threads = None,
    timeout: Timeout = None,
    cluster: Cluster = None,
    dry_run: Annotated[
        bool,
        Option(
            "--dry-run",
            help="Print whether each cell would be run, rescored or reused, and why. Nothing is run.",
        ),
    ] = False,
    force: Annotated[
        bool, Option("--force", help="Rerun the selected cells even if --out already has their results.")
    ] = False,
    retime: Annotated[
        bool,
        Option(
            "--retime",
            help="Rerun the stored cells that were timed while other programs or cells used the same device.",
        ),
    ] = False,
    debug: Annotated[
        bool,
        Option(
            "--debug",
            help="Run the cells in this process, so that breakpoints and tracebacks work. Nothing is stored.",
        ),
    ] = False,
) -> None:
    """Run every method on every task, video and seed, and print the tables.

    Each such combination is a cell. Cells that are already stored are reused. The options from --methods to
    --set override the suite's settings. The defaults listed for them apply if --videos is given without
    --suite.
    """
    arguments = collect_keywords(locals())
    from bench.reporting.output import render_results
    from bench.runner.run import Run, RunOptions

    for name in ("distributed.client", "distributed.batched", "distributed.core", "tornado.application"):
        logging.getLogger(name).disabled = True  # bench reports a lost scheduler once, without tracebacks
    run = Run(RunOptions(**arguments))
    context.call_on_close(run.close)
    if dry_run:
        for planned in run.plan:
            print(strip_control_characters(f"{planned.action:5}  {planned.cell.key}  ({planned.reason})"))
        run_count = sum(planned.action == "run" for planned in run.plan)
        log.info("%d of %d cells would run.", run_count, len(run.plan))
        raise Exit(int(run.grid.is_incomplete))
    try:
        results = run.execute()
    except KeyboardInterrupt:
        log.error("Interrupted." if debug else "Interrupted. Repeat the command to run the missing cells.")
        raise Exit(130) from None
    sys.stdout.write(render_results(results))
    sys.stdout.flush()
    log.info("\nNothing was stored (--debug)." if debug else f"\nResults are in {run.results_directory}")
    if run.grid.is_incomplete:
        log.error("The run is incomplete: 'all' omits the plugins that failed to load.")
    raise Exit(
        int(run.grid.is_incomplete or any(row.status in ("failed", "timeout") for row in results.cells))
    )
