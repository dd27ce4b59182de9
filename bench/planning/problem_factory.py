"""`bench.load_clip` and `bench.make_problem`: a cell's clip or problem, for use outside a run.

A `Problem` is a method's input: the measurements y and the operator A, without the ground truth.
"""

from typing import Any

from bench.core.clip import Clip
from bench.core.measurement import simulate_measurements
from bench.core.problem import Problem
from bench.discovery.registry import PluginSources, Registry
from bench.discovery.source_hashing.plugin_imports import track_plugin_imports
from bench.planning.plugin_config import PluginConfig, PluginSweep
from bench.planning.request import SEED_PARAMETER, require_downloads
from bench.planning.suite import Suite
from bench.planning.video_selection import apply_video_options, make_selector
from bench.planning.videos import load_video
from bench.utils.errors import UsageError


def resolve_plugin(kind: str, item: Any, registry: Registry) -> PluginSweep:
    """Returns the one method, task or video that `item` selects: a name, a label, a class or an instance."""
    sweeps = make_selector(kind, registry, Suite()).select_sweeps(item)
    if len(sweeps) != 1:
        raise UsageError(f"Expected one {kind}, got {len(sweeps)}.")
    return sweeps[0]


def get_single_config(sweep: PluginSweep) -> PluginConfig:
    """Returns the configuration of a sweep that has exactly one value for each parameter."""
    (config,) = sweep.expand_configs()
    return config


def load_clip(
    video: Any,
    *,
    size: int | tuple[int, int] | str | None = None,
    frames: int | str | None = None,
    start: int | None = None,
    color: bool | None = None,
    spare: bool = False,
    layout: str | None = None,
    variable: str | None = None,
    white: float | None = None,
    background: str | None = None,
    matrix: str | None = None,
    yuv_size: str | None = None,
    yuv_format: str | None = None,
    plugins: PluginSources = (),
) -> Clip:
    """Loads the ground truth that `bench.run(videos=video, ...)` scores against.

    Args:
        video: A name or label; a concatenation in time, such as `"bunny+cockatoo"`; the path of a video file,
            an array file or a directory of images; a video plugin; a `Clip`; or an array (T, C, H, W). For a
            `Clip` or an array, the defaults are `size="native"` and `frames="all"`.
        size: The frame size after a center crop and resize: a side length, `(height, width)`, `"HxW"` or
            `"native"`. Default: 64, or less if the video is smaller.
        frames: The number of frames, or `"all"`. Default: 32.
        start: The index of the first frame. Default: 0.
        color: True for three channels, False for BT.601 luma. Default: the video's own channels.
        spare: Whether to also load frames outside the selected range, for training, as `Clip.spare`.
        layout: The axis order of an array file, such as `"THWC"`. Default: inferred from its shape.
        variable: The name of the array in a .npz or .mat file, or the series in a TIFF file.
        white: The stored value that is scaled to intensity 1 in an array, an image or a 16-bit video, such as
            4095 for 12-bit data.
        background: The color behind transparent pixels, `"black"` or `"white"`, or `"ignore"` to drop alpha.
        matrix: A video's YUV matrix: `"bt601"`, `"bt709"` or `"bt2020"`. Default: the file's metadata.
        yuv_size: The frame size of a raw .yuv file, as `"WIDTHxHEIGHT"`. Default: from the file's name.
        yuv_format: The pixel format of a raw .yuv file. Default: from the file's name, or else `"yuv420p"`.
        plugins: Plugin files, or objects with hooks, to load in addition to the installed plugins.

    Returns:
        A clip whose `frames` is a float32 tensor (T, C, H, W) in [0, 1].
    """
    sweep = resolve_plugin("video", video, Registry(plugins))
    options = {
        "size": size,
        "frames": frames,
        "start": start,
        "color": color,
        "layout": layout,
        "variable": variable,
        "white": white,
        "background": background,
        "matrix": matrix,
        "yuv_size": yuv_size,
        "yuv_format": yuv_format,
    }
    apply_video_options(sweep, Suite(), options)
    require_downloads(sweep.list_downloads())
    return load_video(get_single_config(sweep), spare).clip


def make_problem(task: Any, clip: Any, seed: int = 0, *, plugins: PluginSources = ()) -> Problem:
    """Simulates the measurements that a method receives in the cell of this task, clip and seed.

    Args:
        task: A name, a label such as `"inpaint[rate=0.5,snr=30]"`, a class or an instance.
        clip: A `Clip`, an array (T, C, H, W), or any other `video` that `load_clip` accepts.
        seed: The seed of the operator, the noise and `Problem.generator`.
        plugins: Plugin files, or objects with hooks, to load in addition to the installed plugins.

    Returns:
        The problem, on the CPU.
    """
    config = get_single_config(resolve_plugin("task", task, Registry(plugins)))
    if not isinstance(clip, Clip):
        clip = load_clip(clip, plugins=plugins)
    with track_plugin_imports(config.entry.target):
        return simulate_measurements(
            config.instance, config.entry.name, config.params, clip, SEED_PARAMETER.validate("", seed)
        )
