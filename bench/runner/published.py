"""The published results that a run stores, so that a report can quote them without the suite's files."""

from bench.planning.request import RunRequest
from bench.planning.suite import Suite
from bench.reporting.published import read_published_file
from bench.utils.log import log
from bench.utils.paths import expand_home


def read_published_results(suite: Suite, request: RunRequest) -> str | None:
    """Returns the validated CSV text of `suite.published`, or None if it does not apply to `request`."""
    if suite.published is None:
        return ""
    text = read_published_file(suite.directory / expand_home(suite.published))
    if request.has_modified_problems:
        log.warning("The suite's published results are omitted, because flags change its videos or tasks.")
        return None
    return text
