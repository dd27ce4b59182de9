"""The pluggy hooks through which a package or a `--plugin` file registers methods, tasks, videos and more.

Each hook returns a dictionary from names to plugins, such as `{"landweber": Landweber}`. docs/plugins.md
describes the interfaces that the plugins implement.
"""

from collections.abc import Mapping
from os import PathLike
from typing import Any

import pluggy

from bench.discovery.downloads import Download

hookspec = pluggy.HookspecMarker("bench")
hookimpl = pluggy.HookimplMarker("bench")


@hookspec
def bench_methods() -> Mapping[str, type] | None:
    """Returns dataclasses with `reconstruct(problem)` and, optionally, `prepare(setup)`."""


@hookspec
def bench_tasks() -> Mapping[str, type] | None:
    """Returns dataclasses with `operator(shape, extras, generator)`, which creates the forward operator A.

    `shape` is the clip's (T, C, H, W), `extras` its named arrays such as masks, and `generator` a seeded
    `torch.Generator`.
    """


@hookspec
def bench_videos() -> Mapping[str, type | Download] | None:
    """Returns dataclasses whose `load()` returns a `bench.Clip`, or `bench.Download`s of video files."""


@hookspec
def bench_downloads() -> Mapping[str, Download] | None:
    """Returns the files other than videos for `bench data fetch`, such as weights and training sets."""


@hookspec
def bench_metrics() -> Mapping[str, type] | None:
    """Returns dataclasses with `score(truth, estimate)` and the class attribute `higher_is_better`."""


@hookspec
def bench_suites() -> Mapping[str, PathLike[str] | Mapping[str, Any]] | None:
    """Returns paths of suite files, or dictionaries with the same structure."""
