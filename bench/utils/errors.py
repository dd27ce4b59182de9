"""The public exceptions, and the conversion of other exceptions to messages."""

import errno
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class UsageError(ValueError):
    """Invalid usage or input. The command line prints the message and exits with status 2."""


class Skip(Exception):
    """Raised by a method or task that does not apply to a problem. The message is the reason."""


def is_out_of_memory(error: BaseException) -> bool:
    """Returns whether `error` is a failed memory allocation, which torch raises as a RuntimeError."""
    if isinstance(error, RuntimeError):
        markers = ("DefaultCPUAllocator", "bad_alloc", "out of memory", "not enough memory")
        return any(marker in str(error) for marker in markers)
    return isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM)


@contextmanager
def translate_memory_errors(
    activity: str, remedy: str = "Use a smaller --size or fewer --frames."
) -> Iterator[None]:
    """Converts a failed allocation to `UsageError("Out of memory while {activity}. {remedy}")`."""
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        traceback.clear_frames(error.__traceback__)  # releases the arrays that the failed calls hold
        raise UsageError(f"Out of memory while {activity}. {remedy}") from error


def format_exception(error: BaseException) -> str:
    """Returns text such as `KeyError: 'x' (plugin.py:12)`."""
    text = f"{type(error).__name__}: {error}".removesuffix(": ")
    # The message of a SyntaxError already contains its location.
    return text if isinstance(error, SyntaxError) else text + format_error_location(error)


def format_error_location(error: BaseException) -> str:
    """Returns ` (file.py:line)` for the innermost traceback frame outside torch, or "" if there is none.

    A frame outside bench, such as a plugin's, takes precedence over a frame of bench.
    """
    frames = [
        (path, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if "torch" not in (path := Path(frame.f_code.co_filename)).parts
        and not path.name.startswith("<frozen")
    ]
    if not frames:
        return ""
    plugin_frames = [
        (path, line) for path, line in frames if not path.is_relative_to(Path(__file__).parents[1])
    ]
    path, line = (plugin_frames or frames)[-1]
    return f" ({path.name}:{line})"
