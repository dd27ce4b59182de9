"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from bench.utils.errors import UsageError

Plugins = Annotated[
    list[Path] | None, Option("--plugin", metavar="FILE.py", help="Load a plugin file. May be repeated.")
]
Gray = Annotated[bool, Option("--gray", help="Convert the frames to gray (BT.601 luma).")]
Color = Annotated[bool, Option("--color", help="Convert the frames to RGB.")]
Layout = Annotated[
    str | None,
    Option(
        metavar="THW|THWC|TCHW|HWT|...",
        help="The axis order of an input array (T: time, C: channel, H: height, W: width). Default: "
        "inferred from the array's shape.",
    ),
]
Variable = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="The name of the array to read from a .npz or .mat file, or of the series to read from a "
        "TIFF file. Default: inferred from the names and shapes in the file.",
    ),
]
White = Annotated[
    float | None,
    Option(
        metavar="VALUE",
        help="The white level of an array, image or 16-bit video: the stored value that maps to "
        "intensity 1, such as 4095 for 12-bit data. Default: inferred from the data type and the "
        "values.",
    ),
]
Background = Annotated[
    str | None,
    Option(
        metavar="black|white|ignore",
        help="Composite transparent pixels onto black or white, or ignore the alpha channel.",
    ),
]
Matrix = Annotated[
    str | None,
    Option(
        metavar="bt601|bt709|bt2020",
        help="The color matrix that converts a video from YUV to RGB. Default: the matrix in the "
        "file's metadata, or else bt601.",
    ),
]
YuvSize = Annotated[
    str | None,
    Option(
        metavar="WIDTHxHEIGHT",
        help="The frame size of a raw .yuv file, width first, or a name such as cif. Default: from the "
        "file's name, as in foreman_qcif.yuv or bus_352x288.yuv.",
    ),
]
YuvFormat = Annotated[
    str | None,
    Option(
        metavar="FORMAT",
        help="The planar pixel format of a raw .yuv file, such as yuv422p or yuv420p10le. Default: from "
        "the file's name, or else yuv420p.",
    ),
]
Tasks = Annotated[
    list[str] | None, Option(metavar="all|A,B", help="The tasks, by name or label. Default: all.")
]
Videos = Annotated[
    list[str] | None,
    Option(
        metavar="NAME|PATH,...",
        help="Names of videos or data sets, or paths of videos, arrays or directories.",
    ),
]
Seeds = Annotated[
    str | None,
    Option(metavar="0,1,2", help="The seeds of the operators, the noise and the methods. Default: 0."),
]
Size = Annotated[
    str | None,
    Option(metavar="N|HxW|native", help="Frame size after a center crop and resize. Default: 64."),
]
Frames = Annotated[str | None, Option(metavar="N|all", help="Number of frames. Default: 32.")]
Start = Annotated[int | None, Option(metavar="N", help="Index of the first frame. Default: 0.")]
Overrides = Annotated[
    list[str] | None,
    Option(
        metavar="NAME.PARAM=V1,V2",
        help="Set the parameter PARAM of the method, task or video NAME. With several values, each is "
        "run (a sweep). May be repeated.",
    ),
]
Device = Annotated[
    str,
    Option(
        metavar="auto|cpu|cuda[:N],...",
        help="The devices to run cells on. auto selects all GPUs, or the CPU if there is no GPU.",
    ),
]
Precision = Annotated[
    str,
    Option(
        metavar="auto|fp32|bf16",
        help="The methods' floating-point precision. auto selects bf16 on a GPU that implements it, "
        "if the method supports it, and otherwise fp32.",
    ),
]
Jobs = Annotated[
    int | None, Option(metavar="N", help="Number of cells to run concurrently. Default: one per device.")
]
Threads = Annotated[
    int | None,
    Option(metavar="N", help="CPU threads per cell. Default: OMP_NUM_THREADS, or cores / jobs."),
]
Timeout = Annotated[
    float | None, Option(metavar="SECONDS", help="Time limit per cell, including setup. Default: none.")
]
Cluster = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run the cells on the workers of this Dask scheduler.")
]


def collect_keywords(parameters: dict[str, Any]) -> dict[str, Any]:
    """Returns a command's `parameters` as keywords of its function. Omitting one selects its default."""
    color = resolve_color_flags(parameters["gray"], parameters["color"])
    return {
        name: value
        for name, value in (parameters | {"color": color}).items()
        if value is not None and name not in ("context", "gray")
    }


def resolve_color_flags(gray: bool, color: bool) -> bool | None:
    """Returns True for `--color`, False for `--gray`, or None (keep the clip's channels) for neither."""
    if gray and color:
        raise UsageError("Give either --gray or --color.")
    return color if gray or color else None
