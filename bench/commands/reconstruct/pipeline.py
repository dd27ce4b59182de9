"""`bench.reconstruct`: reads real measurements, runs a method on each tile, and writes the video.

Tiles are overlapping blocks of frames, rows and columns, which are reconstructed separately and blended.
"""

import re
from contextlib import ExitStack, closing
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

import torch
from annotated_types import Ge, Interval

from bench.commands.reconstruct.formats import check_output_format, make_video_format
from bench.commands.reconstruct.inputs import open_recording, resolve_input
from bench.commands.reconstruct.noise_estimation import select_noise_level
from bench.commands.reconstruct.output import OutputTarget
from bench.commands.reconstruct.recording import Recording
from bench.commands.reconstruct.solver import TileSolver, resolve_method
from bench.commands.reconstruct.tiling import blend_tiles, iterate_tiles, plan_tiles
from bench.core.bayer import BAYER_PATTERNS
from bench.discovery.parameters import WINDOW_PARAMETERS, Parameter
from bench.discovery.registry import PluginSources, Registry
from bench.execution.devices import find_hardware
from bench.execution.dispatch import check_timeout
from bench.media.read_options import ReadOptions
from bench.planning.overrides import Overrides
from bench.planning.request import SEED_PARAMETER
from bench.planning.videos import make_window, validate_read_options
from bench.utils import limits
from bench.utils.errors import UsageError, translate_memory_errors
from bench.utils.log import log
from bench.utils.names import resolve_name


def reconstruct(
    measurements: Any,
    output: str | PathLike[str] | None = None,
    *,
    mask: Any = None,
    span: int | None = None,
    bayer: str | None = None,
    sigma: float | str | None = None,
    method: Any = None,
    set: Overrides = (),
    plugins: PluginSources = (),
    seed: int = 0,
    frames: int | str = "all",
    start: int = 0,
    color: bool | None = None,
    layout: str | None = None,
    variable: str | None = None,
    white: float | None = None,
    background: str | None = None,
    matrix: str | None = None,
    yuv_size: str | None = None,
    yuv_format: str | None = None,
    piece: tuple[int, int, int] | str | None = None,
    fps: float | str | None = None,
    device: str = "auto",
    precision: str = "auto",
    jobs: int | None = None,
    threads: int | None = None,
    timeout: float | None = None,
    force: bool = False,
    debug: bool = False,
    quiet: bool = False,
) -> torch.Tensor | Path:
    """Reconstructs a video from a noisy clip, a clip with missing pixels, or coded snapshots.

    If `output` is given, solved tiles are checkpointed, and repeating an interrupted call resumes it.

    Args:
        measurements: An array or tensor, or the path of a video, a directory of frames, or a .npy, .npz,
            .mat or .h5 file. NaN marks a missing pixel.
        output: A .mp4 or .npy file, or a directory for PNG files. If None, the frames are returned.
        mask: A path, array or tensor. For missing pixels, it is (H, W) or (T, H, W), and 1 where a pixel is
            measured. For snapshots, it contains the coding masks. The default is the input file's own `mask`.
        span: The number of masked frames that each snapshot sums. If it is set, or if the input variable is
            named `meas`, the input is read as coded snapshots. The default for `meas` is the number of masks.
        bayer: "rggb", "bggr", "grbg" or "gbrg", to read the input as a Bayer mosaic and reconstruct it in
            color. The default is the input file's `Bayer_mode`.
        sigma: The standard deviation of the noise on a [0, 1] intensity scale: a number, a fraction such as
            "25/255", or "auto" to estimate it. The default is 0 for a clip with a mask or missing pixels,
            and otherwise "auto".
        method: A name, a label such as "NAME[steps=200]", a class or an instance. The default is the first
            registered method whose class sets `is_default = True`.
        set: Parameters of the method, as {"NAME.PARAM": value} or as "NAME.PARAM=VALUE" strings.
        plugins: Additional plugin files or objects to load.
        seed: The seed of the method's random number generator. Every tile uses the same seed.
        frames: The number of frames or snapshots to read, or "all".
        start: The zero-based index of the first frame or snapshot to read.
        color: True for RGB, False for gray (BT.601 luma), or None to detect it from the input.
        layout: The axis order of an array, such as "THWC". By default it is inferred from the shape.
        variable: The array in a .npz, .mat or .h5 file, or the series in a TIFF, with the measurements.
        white: The stored value that maps to intensity 1. For snapshots, it refers to one frame of the sum.
        background: "black" or "white" to composite transparent pixels onto that color, or "ignore".
        matrix: "bt601", "bt709" or "bt2020", to override the color matrix of a video.
        yuv_size: The frame size of a raw .yuv file, as "WIDTHxHEIGHT". The default is from the file's name.
        yuv_format: The pixel format of a raw .yuv file. The default is from its name, or else "yuv420p".
        piece: The maximum tile size, as (frames, height, width) or "TxHxW". By default, a tile's
            T * C * H * W is at most 32 * 3 * 256 * 256.
        fps: The frame rate of an MP4 output, such as 25 or "30000/1001". The default is the input's rate
            times `span`, or 25 if it has none.
        device: "cpu", "cuda", "cuda:N", GPUs separated by commas, or "auto" to use all GPUs, if any.
        precision: "auto", "fp32" or "bf16", as for `bench.run`.
        jobs: The number of tiles to solve concurrently. The default is one per device.
        threads: The number of CPU threads per job. The default is `OMP_NUM_THREADS`, or else cores / jobs.
        timeout: The time limit of a tile in seconds, including the method's `prepare`.
        force: Whether to replace an existing output.
        debug: Whether to run the method in this process instead of a subprocess.
        quiet: Whether to suppress the progress display and the summary of the input.

    Returns:
        The path of the output or, if `output` is None, the frames as float32 (T, C, H, W) in [0, 1].

    Raises:
        UsageError: An argument or the input is invalid, or the method does not apply to it.
        RuntimeError: The method failed.
    """
    window_arguments = {"size": "native", "frames": frames, "start": start, "color": color}
    window = make_window(
        {name: WINDOW_PARAMETERS[name].validate("", value) for name, value in window_arguments.items()}
    )
    read_options = validate_read_options(
        {
            "layout": layout,
            "variable": variable,
            "white": white,
            "background": background,
            "matrix": matrix,
            "yuv_size": yuv_size,
            "yuv_format": yuv_format,
        }
    )
    seed = SEED_PARAMETER.validate("", seed)
    span = Parameter("span", Annotated[int, Ge(1)] | None).validate("", span)
    bayer = None if bayer is None else resolve_name("Bayer pattern", str(bayer), BAYER_PATTERNS)
    max_tile_size = None if piece is None else _parse_tile_size(piece)
    noise_level = None
    if sigma is not None and str(sigma).strip().lower() != "auto":
        noise_level = _validate_number("sigma", sigma, 0, 1, "on a [0, 1] intensity scale, such as 25/255")
    frame_rate = (
        None if fps is None else _validate_number("fps", fps, 0.01, 10_000, "such as 25 or 30000/1001")
    )
    method_config = resolve_method(method, set, Registry(plugins))
    check_timeout(timeout)
    hardware = find_hardware(str(device), precision, jobs, threads)
    measurements, mask = (
        resolve_input(measurements, "input"),
        None if mask is None else resolve_input(mask, "mask"),
    )
    input_paths = [path for path in (measurements, mask) if isinstance(path, Path)]
    target = None if output is None else OutputTarget(output, force, input_paths)

    with translate_memory_errors("reading the measurements", "Save the input as a .npy file or a video."):
        recording = open_recording(measurements, mask, span, bayer, window, ReadOptions(**read_options))
    if target is None:
        limits.check_clip_size(*recording.shape)
    suffix = target.suffix if target else None
    video_format = make_video_format(recording, measurements, suffix, frame_rate)
    check_output_format(recording.source.name, suffix, video_format)
    noise_origin = "given"
    if noise_level is None:
        noise_level, noise_origin = select_noise_level(recording, is_estimate_requested=sigma is not None)
    _warn_about_clipping(recording, noise_level)
    alignment = 1 if recording.color_filter is None else 2  # every tile then has the same Bayer pattern
    grid = plan_tiles(recording.shape, recording.span, max_tile_size, alignment)
    if not quiet:
        for message in recording.messages:
            log.info("%s", message)
        log.info(
            "%s; noise level %.3g (%s); %s on %d tile(s).",
            recording,
            noise_level,
            noise_origin,
            method_config.label,
            len(grid),
        )

    if len(hardware.slots) > len(grid):  # fewer jobs get more threads each
        hardware = find_hardware(",".join(hardware.slots), precision, len(grid), threads)
    solver = TileSolver(
        method=method_config,
        hardware=hardware,
        sigma=noise_level,
        seed=seed,
        fill_value=sum(recording.intensity_range) / 2,
        timeout=timeout,
        debug=debug,
        quiet=quiet,
    )
    tiles = iterate_tiles(recording.iterate_measurements(), grid)
    with ExitStack() as stack:
        if target is not None:
            directory = stack.enter_context(target.open_work_directory())
            solver.enable_checkpoints(directory, reserved_bytes=target.estimate_size(video_format))
        tile_estimates = stack.enter_context(closing(solver.solve_tiles(tiles, len(grid))))
        estimated_frames = blend_tiles(tile_estimates, grid, recording.shape)
        if target is not None:
            target.write(estimated_frames, video_format)
            return target.path
        estimate = torch.empty(recording.shape)
        for index, frame in enumerate(estimated_frames):
            estimate[index] = frame
        return estimate


def _warn_about_clipping(recording: Recording, noise_level: float) -> None:
    minimum, maximum = recording.intensity_range
    if max(-minimum, maximum - 1) > 3 * noise_level + 0.01:
        log.warning(
            "The intensity ranges from %.2f to %.2f, which exceeds [0, 1] by more than the noise "
            "explains. The output is clipped to [0, 1]. Check --white and --sigma.",
            minimum,
            maximum,
        )


def _validate_number(name: str, value: float | str, minimum: float, maximum: float, example: str) -> float:
    """Converts a number, or text such as "25/255", to a float from `minimum` to `maximum`."""
    try:
        return float(
            Parameter(name, Annotated[float, Interval(ge=minimum, le=maximum)]).validate("", str(value))
        )
    except UsageError:
        raise UsageError(
            f"{name} must be a number from {minimum:g} to {maximum:g}, {example}, not '{value}'."
        ) from None


def _parse_tile_size(piece: tuple[int, int, int] | str) -> tuple[int, int, int]:
    text = "x".join(map(str, piece)) if isinstance(piece, tuple | list) else str(piece)
    if not (match := re.fullmatch(r"([1-9][0-9]{0,8})x([1-9][0-9]{1,8})x([1-9][0-9]{1,8})", text.lower())):
        raise UsageError(f"piece must be FRAMESxHEIGHTxWIDTH, at least 1x10x10, not '{text}'.")
    return int(match[1]), int(match[2]), int(match[3])
