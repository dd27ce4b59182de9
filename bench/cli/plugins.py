"""The commands that list and check plugins, and download their files: `list`, `check` and `data fetch`."""

import textwrap
from itertools import groupby
from typing import Annotated

from typer import Argument, Exit, Option

import bench
from bench.cli.options import Plugins
from bench.utils.limits import DEFAULT_CHECK_TIMEOUT
from bench.utils.log import log
from bench.utils.text import strip_control_characters

_LINE_WIDTH = 110
_SUMMARY_COLUMN = 6
_DESCRIPTION_COLUMN = 32


def list_plugins(plugins: Plugins = None) -> None:
    """List the methods, tasks, videos, metrics and suites, with their parameters and package or file."""
    for kind, entries in groupby(bench.plugins(plugins or ()), key=lambda entry: entry["kind"]):
        print("Broken plugins" if kind == "broken" else f"{kind.title()}s")
        for entry in entries:
            origin = "" if kind == "broken" else f"  ({entry['origin']})"
            print(strip_control_characters(f"  {entry['name']}{origin}"))
            _print_wrapped("", entry["summary"], _SUMMARY_COLUMN)
            for name, parameter in entry["parameters"].items():
                description = f"{parameter['description']} ({parameter['accepts']})".lstrip()
                _print_wrapped(f"        {name} = {parameter['default']} ", description, _DESCRIPTION_COLUMN)
        print()


def check_plugins(
    names: Annotated[
        list[str],
        Argument(
            metavar="METHOD|TASK...",
            help="The methods and tasks to check, by name or label. 'all' selects every method and task.",
        ),
    ],
    plugins: Plugins = None,
    task: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The task to run the methods on. Default: two synthetic tasks, which sample half of the "
            "pixels and sum pairs of frames.",
        ),
    ] = None,
    timeout: Annotated[
        float, Option(metavar="SECONDS", help="Time limit for one call of a method on one synthetic clip.")
    ] = DEFAULT_CHECK_TIMEOUT,
) -> None:
    """Check that methods and tasks implement the plugin interface correctly.

    Methods run on small synthetic clips, and their output's shape, dtype, device and repeatability are
    checked. A task's operator is checked for linearity, a correct adjoint and seeding, among other
    properties. The exit status is 1 if a check fails.
    """
    report = bench.check(*names, plugins=plugins or (), task=task, timeout=timeout)
    print(report)
    raise Exit(0 if report.passed else 1)


def fetch_downloads(
    names: Annotated[
        list[str],
        Argument(
            metavar="SUITE|NAME...",
            help="Names of suites, videos or downloads that bench list shows, or paths of suite files.",
        ),
    ],
    plugins: Plugins = None,
) -> None:
    """Download the missing files of suites, videos and data sets, and verify their checksums.

    The files are saved in the directory that the environment variable BENCH_DATA names (default: the
    subdirectory 'data' of BENCH_CACHE, or of the user's cache directory). The terms of use and the path of
    each download are printed.
    """
    from bench.planning.suite import is_suite_file
    from bench.utils.labels import split_list

    targets = [part for name in names for part in ([name] if is_suite_file(name) else split_list(name))]
    paths = bench.fetch(*targets, plugins=plugins or ())
    for name, path in paths.items():
        print(f"{name}\t{path}")
    if not paths:
        log.info("Nothing needs to be downloaded.")


def _print_wrapped(prefix: str, text: str, column: int) -> None:
    """Prints `prefix`, followed by `text` with a hanging indent of `column` characters."""
    line = strip_control_characters(prefix.ljust(column) + text)
    for wrapped_line in textwrap.wrap(
        line, _LINE_WIDTH, subsequent_indent=" " * column, break_on_hyphens=False
    ):
        print(wrapped_line)
