"""The parameters that a run sweeps, the positions of their values, and the videos that a curve averages."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

from bench.reporting import notes
from bench.reporting.aggregation import TaskResults
from bench.utils.grouping import group_pairs
from bench.utils.labels import parse_label, parse_value

Sweep = dict[str, str]
"""The full label at each value of the swept parameter, such as `{"10": "joint[steps=10]"}`."""
SweptProblems = Mapping[str, Mapping[str, tuple[TaskResults, str]]]
"""For each video and each value of the swept parameter, the task and the video's full label."""


class VideoGroup(NamedTuple):
    """The videos that one chart averages."""

    title: str
    problems: dict[str, tuple[TaskResults, list[str]]]
    """The task and the full labels of the videos at each value of the swept parameter."""
    notes: list[str]


def find_sweeps(labels: Iterable[str]) -> dict[str, dict[str, Sweep]]:
    """Returns `{parameter: {label without that parameter: sweep}}` for the sweeps of two or more values."""
    candidates: dict[str, dict[str, Sweep]] = defaultdict(lambda: defaultdict(dict))
    for label in labels:
        parsed = parse_label(label)
        for parameter, value in parsed.settings.items():
            candidates[parameter][parsed.format_without(parameter)][value] = label
    return {
        parameter: sweeps
        for parameter, group in candidates.items()
        if (sweeps := {name: sweep for name, sweep in group.items() if len(sweep) > 1})
    }


def list_video_groups(problems: SweptProblems) -> Iterator[VideoGroup]:
    """Yields the group of all videos, the group of each data set, and then each video alone.

    A group has only the videos with a result at every value that has one on some video, so that all points of
    a curve average the same videos.
    """
    finished_values = {
        video: {value for value, (task, label) in sweep.items() if label in task.finished_seeds}
        for video, sweep in problems.items()
    }
    all_values = set().union(*finished_values.values())
    shared_videos = [video for video, values in finished_values.items() if values and values == all_values]
    datasets = group_pairs((_get_dataset(problems[video]), video) for video in shared_videos)
    groups = {"mean over videos": shared_videos}
    groups |= {f"mean over {name}": videos for name, videos in datasets.items() if name and len(datasets) > 1}
    for title, videos in groups.items():
        if len(videos) > 1:
            note = f"Each point is the mean over {notes.format_list(videos, 12)}."
            yield VideoGroup(title, _merge_problems(problems[video] for video in videos), [note])
    for video, sweep in problems.items():
        yield VideoGroup(video, _merge_problems([sweep]), [])


def _get_dataset(sweep: Mapping[str, tuple[TaskResults, str]]) -> str | None:
    task, label = next(iter(sweep.values()))
    return task.rows_by_video[label][0].request_entry.dataset if label in task.rows_by_video else None


def _merge_problems(
    sweeps: Iterable[Mapping[str, tuple[TaskResults, str]]],
) -> dict[str, tuple[TaskResults, list[str]]]:
    merged: dict[str, tuple[TaskResults, list[str]]] = {}
    for sweep in sweeps:
        for value, (task, label) in sweep.items():
            merged.setdefault(value, (task, []))[1].append(label)
    return merged


def compute_x_positions(values: list[str]) -> tuple[dict[str, float], bool]:
    """Returns the x position of each value in ascending order, and whether to use a log scale.

    A log scale is used if it spaces the positions more evenly. If some value is not a number, all are spaced
    evenly, with the numbers first.
    """
    numbers = {
        text: float(number)
        for text in values
        if type(number := parse_value(text)) in (int, float) and math.isfinite(number)
    }
    positions = dict(sorted(numbers.items(), key=lambda item: item[1]))
    if len(numbers) < len(values):
        return {value: index for index, value in enumerate(dict.fromkeys([*positions, *values]))}, False
    xs = list(positions.values())
    has_log_x = xs[0] > 0 and len(xs) > 2 and _compute_gap_ratio(map(math.log, xs)) < _compute_gap_ratio(xs)
    return positions, has_log_x


def _compute_gap_ratio(xs: Iterable[float]) -> float:
    """Returns the ratio of the largest to the smallest gap between consecutive positions."""
    gaps = [right - left for left, right in pairwise(xs)]
    return max(gaps) / max(min(gaps), 1e-300)
