"""Grouping by key. Unlike `itertools.groupby`, the input need not be sorted, and its order is preserved."""

from collections.abc import Callable, Hashable, Iterable


def group_pairs[Key: Hashable, Value](pairs: Iterable[tuple[Key, Value]]) -> dict[Key, list[Value]]:
    """Returns the values of each distinct key in the (key, value) `pairs`."""
    groups: dict[Key, list[Value]] = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return groups


def group_by[Key: Hashable, Item](
    items: Iterable[Item], get_key: Callable[[Item], Key]
) -> dict[Key, list[Item]]:
    """Returns the `items` for each distinct result of `get_key`."""
    return group_pairs((get_key(item), item) for item in items)
