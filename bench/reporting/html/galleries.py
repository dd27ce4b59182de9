"""The page's clips, charts and cosine similarity matrices, limited in number so that its size is bounded.

A `Scene` is the stored ground truth, measurements and estimates of one task, video and seed.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from bench.reporting import notes
from bench.reporting.figures.charts import Chart, OmittedChart, split_omitted
from bench.reporting.figures.drawing import draw_chart
from bench.reporting.figures.rendering import render_figure
from bench.reporting.figures.scenes import Scene
from bench.reporting.figures.similarity import compute_similarities, draw_similarities
from bench.reporting.html.player import Playback, make_playback
from bench.utils.errors import UsageError

MAX_CHARTS_PER_KIND = 24
MAX_SIMILARITY_FIGURES = 8
MAX_CLIPS = 48
MAX_CLIP_BYTES = 12_000_000
"""No further scene is encoded once the clips exceed this total."""
_DAMAGED_ARRAY_NOTE = "{} is omitted: one of its stored arrays is damaged."


class EmbeddedFigure(NamedTuple):
    title: str
    content: bytes
    media_type: str
    notes: list[str]


class Gallery[Item](NamedTuple):
    items: list[Item]
    notes: list[str]
    """Notes on the items that are omitted."""


def make_chart_gallery(candidates: Sequence[Chart | OmittedChart]) -> Gallery[EmbeddedFigure]:
    charts, omissions = split_omitted(candidates)
    figures = [
        EmbeddedFigure(
            title=chart.title,
            content=render_figure(partial(draw_chart, chart, show_title=False), "svg")[0],
            media_type="image/svg+xml",
            notes=chart.notes,
        )
        for chart in charts[:MAX_CHARTS_PER_KIND]
    ]
    limit = f"{MAX_CHARTS_PER_KIND} charts of each kind"
    return Gallery(figures, _describe_limit(limit, "charts", charts[MAX_CHARTS_PER_KIND:]) + omissions)


def make_similarity_gallery(scenes: Sequence[Scene]) -> Gallery[EmbeddedFigure]:
    figures = []
    limit = f"{MAX_SIMILARITY_FIGURES} similarity figures"
    omissions = _describe_limit(limit, "figures", scenes[MAX_SIMILARITY_FIGURES:])
    for scene in scenes[:MAX_SIMILARITY_FIGURES]:
        try:
            matrices, matrix_notes = compute_similarities(scene)
        except UsageError:
            omissions.append(_DAMAGED_ARRAY_NOTE.format(scene.title))
        else:
            (png,) = render_figure(partial(draw_similarities, matrices), "png", dpi=130)
            figures.append(EmbeddedFigure(scene.title, png, "image/png", matrix_notes + scene.notes))
    return Gallery(figures, omissions)


def make_clip_gallery(scenes: Sequence[Scene]) -> Gallery[Playback]:
    """Encodes `scenes` for the player, dividing the unused part of `MAX_CLIP_BYTES` among those left."""
    playbacks, omissions, omitted_scenes = [], [], []
    remaining_bytes = MAX_CLIP_BYTES
    for index, scene in enumerate(scenes):
        if remaining_bytes <= 0 or index >= MAX_CLIPS:
            omitted_scenes.append(scene)
            continue
        try:
            playbacks.append(make_playback(scene, remaining_bytes / (min(len(scenes), MAX_CLIPS) - index)))
        except UsageError:
            omissions.append(_DAMAGED_ARRAY_NOTE.format(scene.title))
        else:
            remaining_bytes -= sum(len(sheet.png) for pair in playbacks[-1].pairs for sheet in pair)
    limit = f"{MAX_CLIPS} clips and {MAX_CLIP_BYTES / 1e6:.0f} MB of frames"
    return Gallery(playbacks, omissions + _describe_limit(limit, "clips", omitted_scenes))


def _describe_limit(limit: str, kind: str, omitted_items: Sequence[Chart | Scene]) -> list[str]:
    titles = notes.format_list((f'"{item.title}"' for item in omitted_items), 6)
    note = (
        f"The page is limited to {limit}, so these {kind} are omitted: {titles}. "
        "Select them with `--tasks` and `--videos`."
    )
    return [note] if omitted_items else []
