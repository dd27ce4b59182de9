"""Formats the lists in notes."""

from collections.abc import Iterable, Mapping

from bench.utils.grouping import group_pairs
from bench.utils.labels import format_value


def format_list(items: Iterable[object], max_count: int | None = None) -> str:
    """Joins the distinct `items` with commas. Items beyond `max_count` are replaced by their count."""
    texts = list(dict.fromkeys(map(str, items)))
    if max_count is None or len(texts) <= max_count:
        return ", ".join(texts)
    return f"{', '.join(texts[:max_count])} and {len(texts) - max_count:,} more"


def merge_labels(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Groups (text, label) `pairs` by text: `[("x", "a"), ("x", "b")]` becomes `{"x": "a, b"}`."""
    return {text: format_list(labels) for text, labels in group_pairs(pairs).items()}


def format_seeds(seeds: Iterable[int]) -> str:
    """Returns text such as `seed 0`, `seeds 0, 2` or `seeds 0 to 9`."""
    ordered = sorted(set(seeds))
    if len(ordered) > 5 and ordered[-1] - ordered[0] == len(ordered) - 1:
        return f"seeds {ordered[0]} to {ordered[-1]}"
    return f"seeds {format_list(ordered)}" if len(ordered) > 1 else f"seed {ordered[0]}"


def format_params(params: Mapping[str, object]) -> str:
    """Returns `name=value` for each parameter that is not None."""
    return format_list(f"{name}={format_value(value)}" for name, value in params.items() if value is not None)
