"""Directories with one image file per frame: file selection, ordering and validation."""

import re
from collections import Counter
from decimal import Decimal
from functools import partial
from itertools import pairwise
from pathlib import Path

from bench.media.frame import FrameSource
from bench.media.images import IMAGE_SUFFIXES, read_single_image
from bench.utils.errors import UsageError
from bench.utils.log import log

_INTEGER_PATTERN, _DECIMAL_PATTERN = "[0-9]+", r"[0-9]+(?:\.[0-9]+)?"
_TIMESTAMP_PATTERN = r"\d\.\d|\d{6}\D+\d|(?<!\d)\d\d\D\d\d\D\d\d(?!\d)"


def contains_images(path: Path) -> bool:
    """Returns whether `path` is a directory that directly contains an image file."""
    return path.is_dir() and bool(_find_image_files(path))


def list_image_files(directory: Path, recursive: bool = False) -> list[Path]:
    """Returns the images in `directory` in natural order (`frame2` before `frame10`).

    Raises UsageError if there are none.
    """
    if files := _find_image_files(directory, recursive):
        return _sort_naturally(files, directory, _INTEGER_PATTERN)
    message = f"The directory '{directory}' contains no images ({', '.join(IMAGE_SUFFIXES)})."
    entries = [path for path in sorted(directory.glob("*")) if not path.name.startswith(".")]
    if subdirectories := [str(path) for path in entries if contains_images(path)]:
        message += (
            " Its subdirectories do, and each is a separate clip. "
            f"Give their paths: {','.join(subdirectories[:3])}"
        )
    elif entries and not recursive:
        message += f" If it contains clips, give the path of each, such as '{entries[0]}'."
    raise UsageError(message)


def open_directory(directory: Path) -> FrameSource:
    """Opens the images in `directory`, which must form a single numbered sequence."""
    files = list_image_files(directory)
    for by_integer, by_decimal in zip(
        files, _sort_naturally(files, directory, _DECIMAL_PATTERN), strict=True
    ):
        if by_integer != by_decimal:
            raise UsageError(
                f"In '{directory}', the order of {by_integer.name} and {by_decimal.name} depends on whether "
                "the dot is a decimal point. Number the frames with integers."
            )
    _check_single_sequence(files, directory)
    return FrameSource(
        str(directory), lambda: (partial(read_single_image, path) for path in files), lambda: len(files)
    )


def _find_image_files(directory: Path, recursive: bool = False) -> list[Path]:
    return [
        path
        for path in sorted(directory.rglob("*") if recursive else directory.iterdir())
        if path.suffix.lower() in IMAGE_SUFFIXES
        and not any(part.startswith(".") for part in path.relative_to(directory).parts)
        and not path.is_dir()
    ]


def _sort_naturally(files: list[Path], directory: Path, number_pattern: str) -> list[Path]:
    def get_sort_key(path: Path) -> list[str | Decimal]:
        parts = re.split(f"({number_pattern})", path.relative_to(directory).as_posix().lower())
        return [Decimal(part) if index % 2 else part for index, part in enumerate(parts)]

    return sorted(files, key=get_sort_key)


def _check_single_sequence(files: list[Path], directory: Path) -> None:
    """Rejects a cover image, a second sequence or a copy, which would silently become part of the clip."""
    templates = {path: re.sub(_DECIMAL_PATTERN, "#", path.stem.lower()) for path in files}
    ((frame_template, frame_count),) = Counter(templates.values()).most_common(1)
    if "#" not in frame_template or frame_count < 2:
        return
    if outliers := [path for path in files if templates[path] != frame_template]:
        first_frame = next(path for path in files if templates[path] == frame_template)
        raise UsageError(
            f"In '{directory}', {outliers[0].name} is not named like the frames ({first_frame.name}). "
            "Store one sequence per directory."
        )
    numbers = {path: [int(digits) for digits in re.findall(_INTEGER_PATTERN, path.stem)] for path in files}
    gaps = []
    for previous, path in pairwise(files):
        if numbers[previous] == numbers[path]:
            raise UsageError(f"In '{directory}', {previous.name} and {path.name} have the same number.")
        if numbers[path][-1] != numbers[previous][-1] + 1:
            gaps.append((previous.name, path.name))
    _check_single_counter(numbers, directory)
    if 0 < len(gaps) <= (len(files) - 1) / 2:  # more gaps indicate a stride or timestamps, not lost frames
        log.warning("In '%s', the numbers jump from %s to %s.", directory, *gaps[0])


def _check_single_counter(numbers: dict[Path, list[int]], directory: Path) -> None:
    """Rejects names such as cam1_000 and cam2_000, where the last varying number restarts."""
    if len({len(fields) for fields in numbers.values()}) > 1:
        return
    varying_fields = [field for field in zip(*numbers.values(), strict=True) if len(set(field)) > 1]
    if len(varying_fields) < 2 or len(set(varying_fields[-1])) == len(numbers):
        return
    groups: dict[tuple[int, ...], dict[int, Path]] = {}
    for path, (*prefix, counter) in zip(numbers, zip(*varying_fields, strict=True), strict=True):
        groups.setdefault(tuple(prefix), {})[counter] = path
    if len(groups) == len(numbers):  # the last number is an attribute of each frame, such as an exposure
        return
    first, second, *_ = (next(iter(group.values())) for group in groups.values())
    # The last field of a timestamp also restarts (59 to 00). Such names are accepted if each restart
    # increments the previous field, or if the last field skips values.
    is_counter = all(right - left == 1 for group in groups.values() for left, right in pairwise(group))
    has_carry = all(right[-1] - left[-1] == 1 or right[-1] == 0 for left, right in pairwise(groups))
    if not (re.search(_TIMESTAMP_PATTERN, first.stem) and (has_carry or not is_counter)):
        raise UsageError(
            f"'{directory}' contains several sequences or channels: the numbering restarts between "
            f"{first.name} and {second.name}. Move each sequence to its own directory, or number the frames "
            "with one integer."
        )
