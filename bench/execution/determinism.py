"""Collects torch's warnings about operations that have no deterministic implementation."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_WARNING_PATTERN = re.compile(
    r"(.{1,100}?) (?:does not have a deterministic implementation|defaults to a non-deterministic algorithm)"
)


@contextmanager
def collect_nondeterministic_operations(names: set[str]) -> Iterator[None]:
    """Adds to `names` each operation that torch warns about in the block. Other warnings are unaffected."""
    show_warning = warnings.showwarning

    def collect_or_show(message: Warning | str, *args: Any, **kwargs: Any) -> None:
        if match := _WARNING_PATTERN.match(str(message)):
            names.add(match[1])
        else:
            show_warning(message, *args, **kwargs)

    # This takes precedence over an earlier filter that ignores all warnings, as many plugins install.
    warnings.filterwarnings("default", _WARNING_PATTERN.pattern)
    warnings.showwarning = collect_or_show
    try:
        yield
    finally:
        warnings.showwarning = show_warning
