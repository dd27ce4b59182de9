"""The commands `export-problems`, `import-results` and `score`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import bench
from bench.cli.options import (
    Color,
    Frames,
    Gray,
    Overrides,
    Plugins,
    Seeds,
    Size,
    Start,
    Tasks,
    Videos,
    collect_keywords,
)
from bench.utils.log import log

Suite = Annotated[
    str | None,
    Option(
        metavar="NAME|FILE.toml", help="The suite of the problems. Default: quick, unless --videos is given."
    ),
]


def export_problems(
    output: Annotated[Path, Option(metavar="DIR", help="The directory for the problem files.")],
    suite: Suite = None,
    format: Annotated[
        str,
        Option(metavar="mat|npz", help="mat has arrays (H, W, C, T), and npz has arrays (T, C, H, W)."),
    ] = "mat",
    tasks: Tasks = None,
    videos: Videos = None,
    seeds: Seeds = None,
    size: Size = None,
    frames: Frames = None,
    start: Start = None,
    gray: Gray = False,
    color: Color = False,
    set: Overrides = None,
    plugins: Plugins = None,
) -> None:
    """Write each problem's measurements and operator to a file, for a method in another language.

    The files are named TASK_VIDEO_SEED.mat or .npz, and never contain the ground truth.
    """
    paths = bench.export_problems(**collect_keywords(locals()))
    log.info("Wrote %d problem(s) to %s", len(paths), output)


def import_results(
    label: Annotated[str, Argument(metavar="LABEL", help="The method's name in tables.")],
    pattern: Annotated[
        str,
        Argument(
            metavar="PATTERN",
            help="The path of each estimate, such as 'out/{task}_{video}_{seed}.mat'. It can be an array "
            "file, a video or a directory of images.",
        ),
    ],
    out: Annotated[Path, Option(metavar="DIR", help="The results directory.")],
    suite: Suite = None,
    seconds: Annotated[
        float | None,
        Option(
            "--seconds",
            metavar="SECONDS",
            help="The time for one whole clip, if its file has no variable named seconds. Default: no time.",
        ),
    ] = None,
    layout: Annotated[
        str | None,
        Option(
            metavar="HWT|HWCT|TCHW|...",
            help="The axis order of the estimates. Default: the only one that fits the problem's shape.",
        ),
    ] = None,
    variable: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The name of the estimate in a file. Default: estimate, or the only array of its size.",
        ),
    ] = None,
    white: Annotated[
        float | None,
        Option(
            metavar="VALUE",
            help="The stored value that maps to intensity 1. Default: the maximum of uint8 or uint16, and "
            "for other types 1 or 255, whichever fits the measurements.",
        ),
    ] = None,
    tasks: Tasks = None,
    videos: Videos = None,
    seeds: Seeds = None,
    size: Size = None,
    frames: Frames = None,
    start: Start = None,
    gray: Gray = False,
    color: Color = False,
    set: Overrides = None,
    plugins: Plugins = None,
) -> None:
    """Score the estimates of exported problems, and store them as a method marked as imported.

    Give the suite and the flags that bench export-problems was given. If any file is missing or unusable,
    nothing is imported. Importing a label again replaces its cells.
    """
    rows = bench.import_results(**collect_keywords(locals()))
    log.info("Imported %d estimate(s) as %s. Results are in %s", (rows.status == "ok").sum(), label, out)


def score_results(
    directory: Annotated[Path, Argument(metavar="DIR", help="A results directory with stored estimates.")],
    metrics: Annotated[
        list[str] | None,
        Option(
            metavar="A,B",
            help="The metrics to compute, such as psnr_y, temporal_error or lpips. Default: all but lpips.",
        ),
    ] = None,
    set: Annotated[
        list[str] | None,
        Option(metavar="NAME.PARAM=VALUE", help="Set a metric's parameter. May be repeated."),
    ] = None,
    plugins: Plugins = None,
) -> None:
    """Compute further metrics from the stored estimates, and print their tables.

    No method runs, so --plugin is needed only for metrics. The exit status is 1 if a score is missing.
    """
    from bench.commands.score import add_scores

    try:
        results, labels = add_scores(directory, metrics, plugins or (), set, quiet=False)
    except KeyboardInterrupt:
        log.error("Interrupted. Repeat the command to compute the missing scores.")
        raise Exit(130) from None
    if computed_labels := [label for label in labels if label in results.metrics]:
        sys.stdout.write(bench.report(directory, metrics=computed_labels, published="none"))
    finished_rows = [row for row in results.cells if row.status == "ok"]
    if missing_count := sum(row.get_value(label) is None for row in finished_rows for label in labels):
        log.error("%d score(s) could not be computed.", missing_count)
        raise Exit(1)
