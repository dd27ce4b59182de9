"""`bench.save_figures`: writes every figure of a report as PDF and PNG."""

import re
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from bench.reporting import notes
from bench.reporting.escaping import format_markdown_note
from bench.reporting.figures.charts import split_omitted
from bench.reporting.figures.crops import (
    Crop,
    CropOption,
    parse_crops,
    parse_integers,
    validate_frames_and_crop,
)
from bench.reporting.figures.drawing import draw_chart
from bench.reporting.figures.frames import draw_frames, make_blocks
from bench.reporting.figures.rendering import render_figure
from bench.reporting.figures.scenes import Scene, find_scenes
from bench.reporting.figures.similarity import compute_similarities, draw_similarities, find_scenes_with_codes
from bench.reporting.figures.sweeps import make_sweep_charts
from bench.reporting.figures.time_charts import make_convergence_charts, make_pareto_charts
from bench.reporting.grouping import group_by_method
from bench.reporting.renaming import Renames
from bench.reporting.selection import NameFilter, Selection, select_results
from bench.store.result_store import Directory
from bench.store.results import load
from bench.utils.atomic_write import write_bytes, write_text
from bench.utils.errors import UsageError
from bench.utils.grouping import group_by
from bench.utils.log import log
from bench.utils.paths import expand_home
from bench.utils.text import strip_control_characters

FORMATS = ("pdf", "png")
DPI = 300
MAX_FIGURES = 500
MAX_COMPARISON_BLOCKS = 6
"""The number of frames, over all videos, in the figure of a whole task."""
CHART_BUILDERS = {
    "pareto": make_pareto_charts,
    "convergence": make_convergence_charts,
    "sweep": make_sweep_charts,
}


class _PlannedFigure(NamedTuple):
    kind: str
    """The prefix of the file name."""
    title: str
    notes: list[str]
    draw: Callable[[], Figure]


def save_figures(
    *directories: Directory,
    output: Directory,
    methods: NameFilter = None,
    tasks: NameFilter = None,
    videos: NameFilter = None,
    metrics: NameFilter = None,
    frames: str | Iterable[int] | None = None,
    crop: CropOption = None,
    rename: Renames = None,
) -> list[Path]:
    """Writes every figure as PDF and PNG, and the figures' notes as `captions.md`.

    The figures are charts, similarity matrices and frame figures. A frame figure has a column for the ground
    truth, the measurements and each method, and shows a frame, a magnified crop and an error map in each.

    Args:
        *directories: One or more results directories, which are merged.
        output: The directory to write to. Files with the same names are replaced.
        methods: The methods to show, as in `bench.report`.
        tasks: The tasks to show.
        videos: The videos to show.
        metrics: The metrics of the sweep charts. The first quality metric is also used in the other figures.
        frames: The frame indices of the frame figures. Default: the middle frame.
        crop: The square that the frame figures magnify, as (left, top, side) in pixels, or a dictionary with
            such a square for each video. Default: the region where the methods differ most.
        rename: The names to show, as in `bench.report`.

    Returns:
        The paths of the files written.
    """
    selection = select_results(
        load(*directories), methods, tasks, videos, metrics, published="none", rename=rename
    )
    video_labels = list(dict.fromkeys(row.key.video for row in selection.rows))
    crops = parse_crops(crop, video_labels, selection.renamer.rename_label)
    frame_indices = None if frames is None else parse_integers("--frames", frames)
    figures, omissions = _plan_figures(selection, frame_indices, crops)
    if len(figures) > MAX_FIGURES:
        raise UsageError(
            f"These results produce {len(figures):,} figures; the limit is {MAX_FIGURES}. "
            "Select fewer with --tasks and --videos."
        )
    output_directory, paths = expand_home(output), []
    captions: dict[str, str] = {}
    for figure in figures:
        stem = _make_file_stem(figure, used_stems=captions)
        for format, content in zip(FORMATS, render_figure(figure.draw, *FORMATS, dpi=DPI), strict=True):
            paths.append(output_directory / f"{stem}.{format}")
            write_bytes(paths[-1], content)
        captions[stem] = " ".join([f"{figure.title}.", *figure.notes])
    paragraphs = map(
        format_markdown_note, [notes.format_settings(selection.rows), *notes.describe_methods(selection.rows)]
    )
    items = "\n".join(
        f"- `{name}`: {format_markdown_note(text)}" for name, text in [*captions.items(), *omissions]
    )
    write_text(output_directory / "captions.md", "\n\n".join([*paragraphs, items]) + "\n")
    if not any(figure.kind == "frames" for figure in figures):
        log.warning("No arrays are stored with these results, so there are no frame figures.")
    return [*paths, output_directory / "captions.md"]


def _plan_figures(
    selection: Selection, frames: list[int] | None, crops: Mapping[str, Crop]
) -> tuple[list[_PlannedFigure], list[tuple[str, str]]]:
    """Returns the figures without drawing them, and (kind, note) pairs on the charts that cannot be drawn."""
    figures, omissions = [], []
    for kind, make_charts in CHART_BUILDERS.items():
        charts, reasons = split_omitted(make_charts(selection))
        figures += [
            _PlannedFigure(kind, chart.title, chart.notes, partial(draw_chart, chart)) for chart in charts
        ]
        omissions += [(kind, reason) for reason in reasons]
    figures += _plan_frame_figures(selection, frames, crops)
    figures += [
        _PlannedFigure("similarity", scene.title, scene.notes, partial(_draw_scene_similarities, scene))
        for scene in find_scenes_with_codes(selection)
    ]
    return figures, omissions


def _plan_frame_figures(
    selection: Selection, frames: list[int] | None, crops: Mapping[str, Crop]
) -> list[_PlannedFigure]:
    """Returns a figure for each task and video, and one with several videos for each task that has them."""
    # A scene is the stored ground truth, measurements and estimates of one task, video and seed.
    scenes = find_scenes(selection.rows, selection.ranking_metric, in_table_order=True)
    method_order = list(group_by_method(selection.rows))

    def draw_scenes(group: Sequence[Scene]) -> Figure:
        blocks = [block for scene in group for block in make_blocks(scene, frames, crops.get(scene.video))]
        rows = group_by_method(row for scene in group for row in scene.rows)
        titles = {name: notes.format_method_label(name, rows[name]) for name in method_order if name in rows}
        return draw_frames(blocks, titles)

    def plan_figure(kind: str, title: str, group: Sequence[Scene], extra_notes: list[str]) -> _PlannedFigure:
        figure_notes = ["Each frame is followed by its red square, magnified, and by its error map."]
        if any(scene.video not in crops and len(scene.rows) > 1 for scene in group):
            figure_notes.append("Unless given, the square is where the methods differ most.")
        figure_notes += ["Scores are for the whole clip.", *extra_notes]
        figure_notes += dict.fromkeys(note for scene in group for note in scene.notes)
        return _PlannedFigure(kind, title, figure_notes, partial(draw_scenes, group))

    figures = []
    for scene in scenes:
        validate_frames_and_crop(scene, frames, crops.get(scene.video))
        figures.append(plan_figure("frames", scene.title, [scene], []))
    for task, group in group_by(scenes, lambda scene: scene.rows[0].key.task).items():
        shown = group[: MAX_COMPARISON_BLOCKS // len(frames or [0])]
        limit_note = f"The first {len(shown)} of {len(group)} videos are shown. `--videos` selects others."
        if len(shown) > 1:
            figures.append(plan_figure("comparison", task, shown, [limit_note] if shown != group else []))
    return figures


def _draw_scene_similarities(scene: Scene) -> Figure:
    matrices, omissions = compute_similarities(scene)
    for note in omissions:
        log.warning("%s", strip_control_characters(f"{scene.title}: {note}"))
    return draw_similarities(matrices)


def _make_file_stem(figure: _PlannedFigure, used_stems: Container[str]) -> str:
    """Returns an unused name that is valid in LaTeX and on every file system, even a case-insensitive one."""
    base = re.sub(r"[^a-z0-9]+", "-", f"{figure.kind} {figure.title}".lower())[:120].strip("-")
    candidates = (base if number == 1 else f"{base}-{number}" for number in range(1, MAX_FIGURES + 1))
    return next(stem for stem in candidates if stem not in used_stems)
