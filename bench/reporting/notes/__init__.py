"""The notes below tables and figures. A note may contain code between backticks.

Each `describe_*` function returns a list of notes, which is empty if there is nothing to report.
"""

from .coverage import describe_missing_seeds, describe_omitted_methods, summarize_failures
from .formatting import format_list, format_params
from .methods import describe_methods, format_method_label
from .settings import (
    describe_datasets,
    describe_hardware,
    describe_timings,
    format_settings,
    has_multiple_seeds,
)
from .values import UNMETERED_MARK, describe_rankings, describe_values

__all__ = [
    "UNMETERED_MARK",
    "describe_datasets",
    "describe_hardware",
    "describe_methods",
    "describe_missing_seeds",
    "describe_omitted_methods",
    "describe_rankings",
    "describe_timings",
    "describe_values",
    "format_list",
    "format_method_label",
    "format_params",
    "format_settings",
    "has_multiple_seeds",
    "summarize_failures",
]
