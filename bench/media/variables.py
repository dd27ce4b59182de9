"""Naming conventions that identify the ground truth, masks and measurements in a file of arrays."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from bench.media.array_files import LazyArray, describe_unsupported_variables
from bench.utils.errors import UsageError
from bench.utils.names import match_name, resolve_name

TRUTH_NAME, MASK_NAME, SNAPSHOTS_NAME = "orig", "mask", "meas"
"""The variable names of the snapshot compressive imaging benchmark. A snapshot is a sum of masked frames."""
COLOR_FILTER_NAME = "color_filter"
"""The key in `Clip.extras` of a Bayer scene's color filter array, (3, H, W)."""

type Arrays = Mapping[str, LazyArray]
type Role = Literal["mask", "sensing_matrix", "truth", "snapshots", "measurements", "degraded", "unknown"]

_ROLE_PATTERNS: dict[Role, str] = {
    "mask": r"mask(?!ed)",
    "sensing_matrix": r"\b(phi|codes?|patterns?|sensing)\b|^[cm]$",
    "truth": r"truth|\b(ori|orig\w*|gt|true|clean|sharp|hr|hq|refs?|references?|targets?|labels?)\b"
    r"|patch save|^x( 0)?$",
    "snapshots": r"\b(meas|snapshots?)\b",
    "measurements": r"\bmeasurements?\b",
    "degraded": r"\b(measure\w+|noisy|masked|observ\w+|degraded|corrupted|lq|inputs?)\b|^y$",
}
"""Matched in order against the lowercase, space-separated words of a variable name."""
_MEASUREMENT_ROLES: tuple[Role, ...] = ("snapshots", "measurements", "degraded")


def split_variable_name(name: str) -> tuple[str, str]:
    """Splits `struct.field` or `group/dataset` after the last separator. The prefix may be empty.

    A field starts with a letter, so the decimal point in a name such as `noisy_0.1` is not a separator.
    """
    index = max((match.end() for match in re.finditer(r"/|\.(?=[A-Za-z])", name)), default=0)
    return name[:index], name[index:]


def classify_variable(name: str) -> Role:
    """Returns the role that the variable name `name` suggests, ignoring its struct or group."""
    words = " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+", split_variable_name(name)[1])).lower()
    return next((role for role, pattern in _ROLE_PATTERNS.items() if re.search(pattern, words)), "unknown")


def list_variables(arrays: Arrays, *roles: Role) -> list[str]:
    """Returns the names in `arrays` that have one of `roles`, excluding scalars and vectors."""
    return [
        name
        for name, array in arrays.items()
        if classify_variable(name) in roles and sum(length > 1 for length in array.shape) >= 2
    ]


def select_frames_variable(arrays: Arrays, path: Path, requested: str | None) -> str:
    """Returns the variable to use as ground truth: `requested`, `orig`, or the only candidate for a clip."""
    if "" in arrays:  # the single, unnamed array of a .npy file
        return ""
    if name := match_name((requested or TRUTH_NAME).removeprefix("/"), arrays):
        return name
    candidates = [
        name
        for name, array in arrays.items()
        if len(array.shape) >= 3 and classify_variable(name) not in ("mask", "snapshots", "measurements")
    ]
    if requested is None:
        originals = [name for name in candidates if split_variable_name(name)[1].lower() == TRUTH_NAME]
        outside_structs = [name for name in candidates if not (arrays[name].is_matlab and "." in name)]
        if len(preferred := originals or outside_structs or candidates) == 1:
            return preferred[0]
    if requested is None and not candidates and list_variables(arrays, "snapshots", "measurements"):
        raise UsageError(
            f"'{path}' contains measurements but no ground truth ('{TRUTH_NAME}'). Use `bench reconstruct` "
            "for it, or select the frames with --variable."
        )
    unknown_name_message = "" if requested is None else f"There is no array '{requested}'. "
    raise UsageError(
        f"{unknown_name_message}'{path}' contains {_format_contents(arrays)}. "
        f"Select the frames with --variable. {describe_unsupported_variables(path)}".strip()
    )


def select_measurement_variable(arrays: Arrays, path: Path, requested: str | None) -> str:
    """Returns the variable to reconstruct from: `requested`, `meas`, or the only candidate."""
    if requested is not None:
        return resolve_name(f"array in '{path}':", requested.removeprefix("/"), arrays)
    if name := match_name(SNAPSHOTS_NAME, arrays):
        return name
    candidates = list_variables(arrays, *_MEASUREMENT_ROLES)
    if not candidates and not list_variables(arrays, "truth"):
        unknown_names = list_variables(arrays, "unknown")
        candidates = [name for name in unknown_names if len(arrays[name].shape) >= 3] or unknown_names
    if len(candidates) == 1:
        return candidates[0]
    message = f"Cannot identify the measurements in '{path}', which contains {_format_contents(arrays)}."
    if excluded := list_variables(arrays, "truth", "mask", "sensing_matrix"):
        message += f" Ground truth and masks ({', '.join(excluded)}) are never selected automatically."
    raise UsageError(
        f"{message} Select a variable with --variable, or use `bench run` to simulate measurements."
    )


def find_paired_mask_variable(arrays: Arrays, variable: str) -> str | None:
    """Returns `mask_SUFFIX` for the `variable` `orig_SUFFIX` or `meas_SUFFIX`, else `mask`, else None.

    The masks must be in the same struct or group as `variable`.
    """
    prefix, base_name = split_variable_name(variable)
    mask_names = [name for name in arrays if name != variable and classify_variable(name) == "mask"]
    paired_name = re.sub(f"{TRUTH_NAME}|{SNAPSHOTS_NAME}", MASK_NAME, base_name.lower())
    return match_name(prefix + paired_name, mask_names) or match_name(prefix + MASK_NAME, mask_names)


def select_mask_variable(arrays: Arrays, variable: str) -> str | None:
    """Returns the masks that are paired with `variable`, else the only other masks in `arrays`, else None.

    Masks in another struct or group that has its own measurements are ignored.
    """
    if name := find_paired_mask_variable(arrays, variable):
        return name
    measurement_names = list_variables(arrays, *_MEASUREMENT_ROLES) if variable in arrays else []
    other_prefixes = {split_variable_name(name)[0] for name in measurement_names}
    other_prefixes -= {"", split_variable_name(variable)[0]}
    candidates = [
        name
        for name in list_variables(arrays, "mask", "sensing_matrix")
        if name != variable and split_variable_name(name)[0] not in other_prefixes
    ]
    if len(candidates) > 1:
        raise UsageError(
            f"'{arrays[candidates[0]].path}' contains several masks: {', '.join(candidates)}. "
            f"Name one of them '{MASK_NAME}', or save it in a separate file and pass that with --mask."
        )
    return candidates[0] if candidates else None


def _format_contents(arrays: Arrays) -> str:
    return ", ".join(f"{name} {array.shape}" for name, array in arrays.items()) or "no numeric array"
