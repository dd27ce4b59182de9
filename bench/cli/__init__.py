"""The command line. Each command imports its implementation when it runs, so that `--help` is fast."""

import errno
import gc
import inspect
import io
import logging
import os
import sys
from collections.abc import Callable
from contextlib import suppress

import typer

from bench.cli import exchange, plugins, reconstruct, results, run, tune
from bench.utils.errors import UsageError
from bench.utils.log import log

app = typer.Typer(
    help="Benchmark methods that reconstruct video from compressive measurements.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
COMMANDS: dict[str, Callable[..., None]] = {
    "run": run.run_benchmark,
    "tune": tune.tune_methods,
    "list": plugins.list_plugins,
    "score": exchange.score_results,
    "export": results.export_results,
    "report": results.report_results,
    "compare": results.compare_results,
    "baseline": results.save_baseline,
    "save": results.save_results,
    "check": plugins.check_plugins,
    "reconstruct": reconstruct.reconstruct_video,
    "export-problems": exchange.export_problems,
    "import-results": exchange.import_results,
}
for name, command in COMMANDS.items():
    # Without `short_help`, Click truncates the description in `bench --help`.
    app.command(name, short_help=inspect.cleandoc(command.__doc__ or "").split("\n\n")[0])(command)
data_app = typer.Typer(help="Download the videos and data sets that are not bundled.", no_args_is_help=True)
data_app.command("fetch")(plugins.fetch_downloads)
app.add_typer(data_app, name="data", short_help=data_app.info.help)


def merge_comma_arguments(arguments: list[str]) -> list[str]:
    """Rejoins a list that the shell has split, so that `--methods a, b` means `--methods a,b`."""
    merged: list[str] = []
    for argument in arguments:
        follows_flag = any(earlier.startswith("--") for earlier in merged[-2:])
        continues_list = follows_flag and (merged[-1].endswith(",") or argument.startswith(","))
        if continues_list and not argument.startswith("--"):
            merged[-1] += argument
        else:
            merged.append(argument)
    return merged


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        try:
            app(merge_comma_arguments(sys.argv[1:]), prog_name="bench")
        finally:
            with suppress(BrokenPipeError):
                sys.stdout.flush()
            # `gc.freeze` skips 0.25 s of garbage collection at exit. Triton would report the uncollected
            # objects as leaks.
            if "triton" not in sys.modules:
                gc.freeze()
    except UsageError as error:
        log.error("Error: %s", error)
        sys.exit(2)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        log.error("Error: Cannot write the output: %s.", error.strerror)
        os._exit(2)  # an ordinary exit would try again to flush standard output
