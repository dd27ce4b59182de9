"""Colors and markers. A method's color depends only on its label, so it is the same in every report."""

import hashlib
from collections.abc import Iterable
from dataclasses import replace

from bench.reporting.repeats import REPEAT_PARAMETER
from bench.utils.labels import parse_label

COLORS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"),
    *("#6f4cb0", "#8c564b", "#7a8b1f", "#c2185b", "#37474f", "#00a5b5"),
    *("#1a237e", "#f0705f", "#1b5e20", "#d633d6", "#c9c000", "#8c9eff"),
    *("#5c1049", "#c4a07a", "#5ccf3a", "#e00000", "#5f8a8b", "#3fd6b0"),
)
MARKERS = "osD^vPX<>phd"
_HASH_SALT = "1418414"
"""Chosen so that the built-in methods hash to different colors in `COLORS[:12]`, which contrast the most."""


def get_color(method: str) -> str:
    return COLORS[_get_color_index(method)]


def assign_markers(methods: Iterable[str]) -> list[str]:
    """Returns a distinct marker for each method of one chart, to distinguish methods with the same color."""
    markers: list[str] = []
    for method in methods:
        start = _get_color_index(method) % len(MARKERS)
        candidates = MARKERS[start:] + MARKERS[:start]
        markers.append(next((marker for marker in candidates if marker not in markers), candidates[0]))
    return markers


def _get_color_index(method: str) -> int:
    """Returns the method's index into `COLORS`.

    The hash omits the version suffix (`#2`) and `init_seed`, since whether a label has them depends on the
    other cells of a report.
    """
    label = replace(parse_label(method), version="").format_without(REPEAT_PARAMETER)
    digest = hashlib.sha256(f"{_HASH_SALT}{label}".encode(errors="replace")).digest()
    return int.from_bytes(digest[:4]) % len(COLORS)
