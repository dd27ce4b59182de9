"""The `bench tune` command."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

import bench
from bench.cli import options
from bench.utils.labels import format_value
from bench.utils.log import log
from bench.utils.text import strip_control_characters


def tune_methods(
    suite: Annotated[
        str | None,
        Option(metavar="NAME|FILE.toml", help="The validation suite. Required unless --videos is given."),
    ] = None,
    methods: Annotated[
        list[str] | None, Option(metavar="all|A,B", help="The methods to tune. Default: those of the suite.")
    ] = None,
    budget: Annotated[
        int,
        Option(metavar="N", help="Number of trials for each method on each task, including its defaults."),
    ] = 20,
    output: Annotated[
        Path, Option(metavar="FILE.toml", help="The file to write, for `bench run --params`.")
    ] = Path("tuned.toml"),
    sampler_seed: Annotated[int, Option(metavar="N", help="The seed of the search.")] = 0,
    tasks: options.Tasks = None,
    videos: options.Videos = None,
    seeds: options.Seeds = None,
    size: options.Size = None,
    frames: options.Frames = None,
    start: options.Start = None,
    gray: options.Gray = False,
    color: options.Color = False,
    layout: options.Layout = None,
    variable: options.Variable = None,
    white: options.White = None,
    background: options.Background = None,
    matrix: options.Matrix = None,
    yuv_size: options.YuvSize = None,
    yuv_format: options.YuvFormat = None,
    set: options.Overrides = None,
    plugins: options.Plugins = None,
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="The trials' results directory. Default: results/runs/SUITE-tuning."),
    ] = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    jobs: options.Jobs = None,
    threads: options.Threads = None,
    timeout: options.Timeout = None,
    cluster: options.Cluster = None,
) -> None:
    """Tune the methods' parameters on validation videos, with the same number of trials for each.

    Each method's search_space is searched separately for each task, except the parameters that the suite or a
    flag sets. Repeating the command resumes the search. The exit status is 1 if all trials of a method failed
    on a task.
    """
    arguments = options.collect_keywords(locals())
    from tabulate import tabulate

    try:
        summary = bench.tune_methods(**arguments)
    except KeyboardInterrupt:
        log.error("Interrupted. Repeat the command to resume the search.")
        raise Exit(130) from None
    rows = [
        [
            strip_control_characters(row.method),
            strip_control_characters(row.task),
            row.trials,
            row.failed_trials,
            row.default_score,
            row.best_score,
            strip_control_characters(
                ", ".join(f"{name}={format_value(value)}" for name, value in row.params.items())
            ),
        ]
        for row in summary.astype(object).where(summary.notna(), None).itertuples()
    ]
    metric = summary.metric[0]
    header = ["Method", "Task", "Trials", "Failed", f"Default {metric}", f"Best {metric}", "Best parameters"]
    print(tabulate(rows, header, floatfmt=".2f" if metric.startswith("psnr") else ".4g", missingval="failed"))
    log.info("\nTo use these parameters, add to `bench run`: --params %s", output)
    raise Exit(int(summary.best_score.isna().any()))
