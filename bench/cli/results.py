"""The commands that read stored results: `export`, `report`, `compare`, `baseline` and `save`."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import bench
from bench.cli.options import Plugins
from bench.utils.atomic_write import write_text
from bench.utils.errors import UsageError
from bench.utils.log import log
from bench.utils.names import normalize_name

RunDirectory = Annotated[
    Path, Argument(metavar="RUN_DIR", help="The results directory that bench run wrote (its --out).")
]
ResultsDirectories = Annotated[
    list[Path], Argument(metavar="DIR...", help="One or more results directories, whose cells are merged.")
]
Output = Annotated[Path | None, Option(metavar="FILE", help="Write to this file instead of standard output.")]


def export_results(directories: ResultsDirectories, output: Output = None) -> None:
    """Write stored results as CSV, one row per cell."""
    _write_output(bench.export(*directories), output)


def report_results(
    directories: ResultsDirectories,
    format: Annotated[str, Option(metavar="table|markdown|latex|html", help="Output format.")] = "table",
    output: Output = None,
    methods: Annotated[
        list[str] | None, Option(metavar="A,B", help="Show only these methods, in this order.")
    ] = None,
    tasks: Annotated[
        list[str] | None, Option(metavar="A,B", help="Show only these tasks, in this order.")
    ] = None,
    videos: Annotated[
        list[str] | None, Option(metavar="A,B", help="Show only these videos or data sets, in this order.")
    ] = None,
    metrics: Annotated[
        list[str] | None,
        Option(metavar="A,B", help="Show one table per metric, such as psnr, ssim, seconds or parameters."),
    ] = None,
    columns: Annotated[
        str,
        Option(
            metavar="videos|tasks|methods|metrics|datasets",
            help="Give each table one column per video, task, method, metric or data set.",
        ),
    ] = "videos",
    cell: Annotated[
        list[str] | None,
        Option(
            metavar="A,B",
            help="Show one table with these metrics in each entry, such as psnr_frames,ssim for "
            "'32.40, 0.968'. The mean is followed by the seconds, or by the columns in --metrics.",
        ),
    ] = None,
    published: Annotated[
        list[Path] | None,
        Option(
            metavar="FILE.csv|none",
            help="Quote published results from a file with the columns method, task, video (or dataset), "
            "source and one per metric. May be repeated. Default: the suite's published file.",
        ),
    ] = None,
    rename: Annotated[
        list[str] | None,
        Option(metavar="OLD=NEW", help="Show a method, task, video or data set as NEW. May be repeated."),
    ] = None,
    bare: Annotated[
        bool, Option("--bare", help="With --format latex, write only the tabular of the main table.")
    ] = False,
    figures: Annotated[
        Path | None, Option(metavar="DIR", help="Also write every figure to this directory, as PDF and PNG.")
    ] = None,
    frames: Annotated[
        str | None,
        Option(
            metavar="0,8,16",
            help="The indices of the frames that --figures shows for each method. Default: the middle frame.",
        ),
    ] = None,
    crop: Annotated[
        list[str] | None,
        Option(
            metavar="[VIDEO=]LEFT,TOP,SIDE",
            help="The square region that --figures magnifies: its left edge, top edge and side length in "
            "pixels. May be repeated, once per video. Default: the region where the methods differ most.",
        ),
    ] = None,
    video: Annotated[
        Path | None,
        Option(
            metavar="FILE.mp4",
            help="Also write a video of the ground truth, the measurements and the methods side by side.",
        ),
    ] = None,
) -> None:
    """Show stored results as tables, as one HTML page, or as figures and a video for a paper."""
    if figures is None and (frames is not None or crop is not None):
        raise UsageError("--frames and --crop require --figures DIR.")
    is_html = normalize_name(format) == "html"
    if is_html and output is None and sys.stdout.isatty():
        output = directories[0] / "report.html"
    shared: dict[str, Any] = {"methods": methods, "tasks": tasks, "videos": videos, "rename": rename}
    table_options: dict[str, Any] = {"columns": columns, "cell": cell, "published": published, "bare": bare}
    text = bench.report(*directories, format=format, metrics=metrics, **table_options, **shared)
    shared["metrics"] = [*(cell or ()), *(metrics or ())] or None
    if video is not None:
        from bench.reporting.figures.video import save_video

        log.info("Wrote the video to %s", save_video(*directories, output=video, **shared))
    if figures is not None:
        paths = bench.save_figures(*directories, output=figures, frames=frames, crop=crop, **shared)
        log.info("Wrote %d files to %s", len(paths), figures)
    _write_output(text, output)
    if is_html and output is not None:
        log.info("Wrote the report to %s", output)


def compare_results(
    baseline_directory: Annotated[
        Path, Argument(metavar="BASELINE_DIR", help="The results directory to compare against.")
    ],
    new_directory: Annotated[
        Path, Argument(metavar="NEW_DIR", help="The results directory to check for regressions.")
    ],
    tolerance: Annotated[
        list[str] | None,
        Option(
            metavar="[METHOD.]METRIC=VALUE",
            help="Set how much worse than the baseline a metric may be; 'off' disables its check. Default: "
            "psnr=0.25 (a drop in dB), time=1.5 and memory=1.5 (ratios to the baseline). "
            "setup_memory defaults to the tolerance of memory. setup_time is checked only if it is "
            "given a tolerance.",
        ),
    ] = None,
    subset: Annotated[
        bool,
        Option("--subset", help="Ignore the cells of BASELINE_DIR that the run in NEW_DIR did not select."),
    ] = False,
    format: Annotated[str, Option(metavar="table|markdown|junit", help="Output format.")] = "table",
    output: Output = None,
) -> None:
    """Compare a run's scores, time and memory with a baseline. The exit status is 1 on a regression."""
    from bench.reporting.gate_report import render_comparison

    comparison = bench.compare(baseline_directory, new_directory, tolerance=tolerance or (), subset=subset)
    _write_output(render_comparison(comparison, format), output)
    raise Exit(0 if comparison.passed else 1)


def save_baseline(
    run_directory: RunDirectory,
    baseline_directory: Annotated[
        Path, Argument(metavar="BASELINE_DIR", help="The destination. Any results in it are replaced.")
    ],
    force: Annotated[
        bool,
        Option(
            "--force",
            help="Replace BASELINE_DIR even if that deletes its stored arrays (such as reconstructed "
            "frames), its results of another suite, or its cells that RUN_DIR lacks.",
        ),
    ] = False,
) -> None:
    """Save a run's scores and metadata as the baseline for bench compare.

    Arrays, such as the reconstructed frames, are not copied.
    """
    cell_count = bench.save_baseline(run_directory, baseline_directory, force=force)
    log.info("Saved %d cells in %s", cell_count, baseline_directory)


def save_results(
    run_directory: RunDirectory,
    directory: Annotated[
        Path,
        Argument(
            metavar="DIR", help="The destination: a results directory that accumulates the runs of one suite."
        ),
    ],
    suite: Annotated[
        str,
        Option(metavar="NAME|FILE.toml", help="The suite whose cells RUN_DIR contains, in full or in part."),
    ],
    plugins: Plugins = None,
    force: Annotated[
        bool,
        Option(
            "--force",
            help="Replace a saved result even if its pixels or task parameters differ from the new one's.",
        ),
    ] = False,
) -> None:
    """Merge a run's scores and metadata into a results directory that is small enough to commit.

    Arrays, such as the reconstructed frames, are not copied. The cells of --suite that have no result in
    RUN_DIR or DIR are listed as not run.
    """
    finished_count, missing_count = bench.save(
        run_directory, directory, suite=suite, plugins=plugins or (), force=force
    )
    log.info("%s has %d cells that have run, and %d that have not.", directory, finished_count, missing_count)


def _write_output(text: str, output: Path | None) -> None:
    if output is None:
        sys.stdout.write(text)
    else:
        write_text(output, text)
