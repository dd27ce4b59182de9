"""The Bayer pattern of a file of the color snapshot compressive imaging benchmark."""

from pathlib import Path

from bench.core.bayer import BAYER_PATTERNS
from bench.media.array_files import read_text_variable
from bench.media.variables import split_variable_name
from bench.utils.errors import UsageError

PATTERN_VARIABLE = "Bayer_mode"
BAYER_MASK_NAME = "mask_bayer"
DEFAULT_PATTERN = "rggb"


def read_bayer_pattern(path: Path, variable: str) -> str | None:
    """Returns the Bayer pattern of the array `variable` in the file `path`, or None if it is not a mosaic.

    The pattern is the text variable `Bayer_mode`. Without that, a name such as `meas_bayer` implies "rggb".
    """
    prefix, base_name = split_variable_name(variable)
    stored = read_text_variable(path, prefix + PATTERN_VARIABLE)
    if stored is None:
        return DEFAULT_PATTERN if "bayer" in base_name.lower() else None
    if (pattern := stored.strip().lower()) not in BAYER_PATTERNS:
        raise UsageError(
            f"'{PATTERN_VARIABLE}' in '{path}' must be one of {', '.join(BAYER_PATTERNS)}, "
            f"not '{stored[:20]}'."
        )
    return pattern
