"""Options that supply information which a file does not store, or stores ambiguously."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Annotated, Literal

from annotated_types import Gt
from pydantic import BeforeValidator

LAYOUTS = ("THW", "THWC", "TCHW", "HWT", "HWCT", "HWTC", "CTHW", "HWC", "HW")
"""Supported axis orders, where T is time, C channel, H height and W width."""
YUV_SUFFIX = ".yuv"


def _make_case_validator(convert_case: Callable[[str], str]) -> BeforeValidator:
    return BeforeValidator(lambda value: convert_case(value.strip()) if isinstance(value, str) else value)


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to interpret a file. An option that is None is inferred from the file."""

    layout: Annotated[Literal[LAYOUTS], _make_case_validator(str.upper)] | None = None  # type: ignore[valid-type]
    """Axis order of an array, such as THWC."""
    variable: str | None = None
    """Name of the array in a .npz, .mat or .h5 file, or of the series in a TIFF, that contains the frames."""
    white: Annotated[float, Gt(0)] | None = None
    """White level: the stored value that maps to 1 in an array, an image or a 16-bit video."""
    background: Annotated[Literal["black", "white", "ignore"], _make_case_validator(str.lower)] | None = None
    """Color that transparent pixels are composited onto. "ignore" discards the alpha channel."""
    matrix: Annotated[Literal["bt601", "bt709", "bt2020"], _make_case_validator(str.lower)] | None = None
    """YUV-to-RGB color matrix of a video."""
    yuv_size: str | None = None
    """Frame size of a raw .yuv file: WIDTHxHEIGHT, or a name such as cif."""
    yuv_format: str | None = None
    """Planar pixel format of a raw .yuv file, such as yuv422p."""


READ_OPTION_NAMES = tuple(field.name for field in fields(ReadOptions))
