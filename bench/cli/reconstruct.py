"""The `bench reconstruct` command."""

import signal
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from bench.cli.options import (
    Background,
    Color,
    Gray,
    Layout,
    Matrix,
    Plugins,
    Variable,
    White,
    YuvFormat,
    YuvSize,
    resolve_color_flags,
)
from bench.utils.log import log
from bench.utils.text import strip_control_characters


def reconstruct_video(
    measurements: Annotated[
        Path,
        Argument(
            metavar="INPUT",
            help="Read the measurements from this video, directory of frames, or .npy, .npz, .mat or .h5 "
            "file.",
        ),
    ],
    output: Annotated[
        str,
        Option(
            "--output",
            "-o",
            metavar="FILE.mp4|FILE.npy|DIR",
            help="Write the reconstruction here. A directory receives one PNG file per frame.",
        ),
    ],
    mask: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Read the mask from this file. For missing pixels, the mask is 1 (white) at measured "
            "pixels and 0 elsewhere. For coded snapshots, the file contains the mask of each frame. "
            "Default: the array 'mask' in INPUT, if there is one.",
        ),
    ] = None,
    span: Annotated[
        int | None,
        Option(metavar="N", help="Treat the input as coded snapshots, each the sum of N masked frames."),
    ] = None,
    bayer: Annotated[
        str | None,
        Option(
            metavar="rggb|bggr|grbg|gbrg",
            help="Treat the input as a Bayer mosaic whose top left 2x2 pixels have these colors, and "
            "reconstruct it in color. Default: the variable 'Bayer_mode' in INPUT, if there is one.",
        ),
    ] = None,
    sigma: Annotated[
        str | None,
        Option(
            metavar="LEVEL|auto",
            help="The standard deviation of the noise on a [0, 1] intensity scale, such as 0.1 or 25/255. "
            "'auto' estimates it from the input. Default: 0 for a clip with a mask or missing "
            "pixels, otherwise auto.",
        ),
    ] = None,
    method: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The reconstruction method, by name or label. Default: the first registered method whose "
            "class sets is_default = True.",
        ),
    ] = None,
    overrides: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="NAME.PARAM=VALUE",
            help="Set the parameter PARAM of the method NAME. May be repeated.",
        ),
    ] = None,
    plugins: Plugins = None,
    seed: Annotated[int, Option(metavar="N", help="Seed the method's random number generator.")] = 0,
    frames: Annotated[str, Option(metavar="N|all", help="Read this many frames or snapshots.")] = "all",
    start: Annotated[
        int, Option(metavar="N", help="Start at the frame or snapshot with this zero-based index.")
    ] = 0,
    gray: Gray = False,
    color: Color = False,
    layout: Layout = None,
    variable: Variable = None,
    white: White = None,
    background: Background = None,
    matrix: Matrix = None,
    yuv_size: YuvSize = None,
    yuv_format: YuvFormat = None,
    piece: Annotated[
        str | None,
        Option(
            metavar="TxHxW",
            help="Reconstruct in overlapping tiles of at most T frames of HxW pixels. By default, a tile's "
            "frames x channels x height x width is at most 32 x 3 x 256 x 256.",
        ),
    ] = None,
    fps: Annotated[
        str | None,
        Option(
            metavar="RATE",
            help="The frame rate of an MP4 output. Default: the input's frame rate times --span, or 25 if "
            "the input has no frame rate.",
        ),
    ] = None,
    device: Annotated[
        str,
        Option(
            metavar="auto|cpu|cuda[:N]",
            help="Run the method on this device, or on several GPUs separated by commas. auto and cuda "
            "select all GPUs; without one, auto selects the CPU.",
        ),
    ] = "auto",
    precision: Annotated[
        str,
        Option(
            metavar="auto|fp32|bf16",
            help="The method's floating-point precision. auto selects bf16 on a GPU that implements it, if "
            "the method supports it.",
        ),
    ] = "auto",
    jobs: Annotated[
        int | None,
        Option(metavar="N", help="Number of tiles to solve concurrently. Default: one per device."),
    ] = None,
    threads: Annotated[
        int | None,
        Option(metavar="N", help="CPU threads per job. Default: OMP_NUM_THREADS, or cores / jobs."),
    ] = None,
    timeout: Annotated[
        float | None, Option(metavar="SECONDS", help="Time limit per tile, including setup. Default: none.")
    ] = None,
    force: Annotated[
        bool,
        Option(
            "--force",
            "--overwrite",
            help="Replace the --output file, or the PNG frames in the --output directory, if they exist.",
        ),
    ] = False,
    debug: Annotated[
        bool, Option("--debug", help="Run the method in this process, so that an error shows its traceback.")
    ] = False,
) -> None:
    """Reconstruct a video from a noisy clip, a clip with missing pixels, or coded snapshots.

    After an interruption, the same command resumes from the tiles that were solved.
    """
    use_color = resolve_color_flags(gray, color)
    from bench.commands.reconstruct.pipeline import reconstruct
    from bench.commands.reconstruct.solver import MethodError

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # raises KeyboardInterrupt, so cleanup runs
    try:
        reconstruct(
            measurements,
            output,
            mask=mask,
            span=span,
            bayer=bayer,
            sigma=sigma,
            method=method,
            set=overrides or (),
            plugins=plugins or (),
            seed=seed,
            frames=frames,
            start=start,
            color=use_color,
            layout=layout,
            variable=variable,
            white=white,
            background=background,
            matrix=matrix,
            yuv_size=yuv_size,
            yuv_format=yuv_format,
            piece=piece,
            fps=fps,
            device=device,
            precision=precision,
            jobs=jobs,
            threads=threads,
            timeout=timeout,
            force=force,
            debug=debug,
        )
    except KeyboardInterrupt:
        log.error("Interrupted. The output was not written.")
        raise Exit(130) from None
    except MethodError as error:
        log.error(
            "%s\nThe output was not written. --debug shows the traceback.",
            strip_control_characters(str(error)),
        )
        raise Exit(1) from None
    log.info("Wrote %s", output)
