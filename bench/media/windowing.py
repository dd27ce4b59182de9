"""Reads a window of frames from any frame source, and the spare frames outside it for training."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice

import torch

from bench.core.clip import Clip, Window, conform, crop_and_resize_frames, hash_frame
from bench.media.duplicates import drop_repeated_frames
from bench.media.frame import Frame, FrameSource, LazyFrame
from bench.media.frame_validator import FrameValidator
from bench.media.read_options import ReadOptions
from bench.media.variables import COLOR_FILTER_NAME, MASK_NAME
from bench.utils import limits
from bench.utils.errors import UsageError
from bench.utils.hashing import hash_json
from bench.utils.log import log


def read_window(
    source: FrameSource,
    window: Window,
    options: ReadOptions,
    spare: bool,
    additional_spare_frames: Iterable[LazyFrame] = (),
) -> Clip:
    """Returns the frames of `source` in `window`, resized and scaled to [0, 1].

    If `spare` is true, the clip's spare frames are the nearest frames outside the window, followed by
    `additional_spare_frames`.
    """
    if source.extras:  # arrays such as masks fit only the stored frames, so the window's defaults are unset
        window = replace(
            window,
            size=None if window.has_default_size else window.size,
            frames=None if window.has_default_frames else window.frames,
        )
    validator = FrameValidator(source.name, window, options)
    lazy_frames = source.iterate_frames()
    preceding = deque(islice(lazy_frames, window.start), maxlen=limits.MAX_SPARE_FRAMES if spare else 0)

    resized_frames: list[torch.Tensor] = []
    frame_hashes = []
    minimum, maximum = math.inf, -math.inf
    expected_count = window.frames or source.count_frames() - window.start
    for frame in map(validator.load_frame, islice(lazy_frames, window.frames)):
        frame_count = max(expected_count, validator.loaded_count)
        limits.check_clip_size(frame_count, validator.channel_count, *_get_output_size(window, frame))
        if not frame.pixels.isfinite().all():
            raise UsageError(f"In '{source.name}', {frame.name} contains values that are NaN or infinite.")
        minimum, maximum = min(minimum, float(frame.pixels.min())), max(maximum, float(frame.pixels.max()))
        resized_frames.append(_resize_frame(frame, window).contiguous())
        frame_hashes.append(hash_frame(frame.pixels))
    validator.check_frame_count()
    extras = _select_extras(source, window, frame)
    scale = validator.compute_intensity_scale((minimum, maximum))
    if scale != 1:  # the scale depends on the whole window, so hashing needs a second pass
        second_pass = islice(source.iterate_frames(), window.start, window.start + len(resized_frames))
        frame_hashes = [
            hash_frame(_scale_pixels(frame.pixels, scale)) for frame in map(validator.load_frame, second_pass)
        ]

    channel_count = validator.channel_count  # read now, since loading a color spare frame would change it

    def normalize_pixels(pixels: torch.Tensor) -> torch.Tensor:
        return conform(_scale_pixels(pixels, scale), None, channel_count)

    frames = torch.empty(len(resized_frames), channel_count, *resized_frames[0].shape[2:])
    for index in reversed(range(len(frames))):  # releases each frame once it is copied
        frames[index] = normalize_pixels(resized_frames.pop())[0]
    spare_frames = None
    if spare:
        spare_frames = _read_spare_frames(
            frames,
            preceding,
            lazy_frames,
            additional_spare_frames,
            lambda lazy_frame: normalize_pixels(_resize_frame(validator.load_frame(lazy_frame), window)),
        )
    source_size = frame.size if is_upscaled(frames.shape[2:], frame.display_size or frame.size) else None
    return Clip(frames, spare_frames, extras, hash_json(*frame_hashes), source_size, tuple(frame_hashes))


def is_upscaled(size: Sequence[int], source_size: Sequence[int]) -> bool:
    """Returns whether the (height, width) `size` exceeds `source_size` along either axis."""
    return size[0] > source_size[0] or size[1] > source_size[1]


def _get_output_size(window: Window, frame: Frame) -> tuple[int, int]:
    """Returns the (height, width) that `frame` is resized to. The default size never upscales."""
    native_size = frame.display_size or frame.size
    if window.size is None or not window.has_default_size:
        return window.size or native_size
    height, width = window.size
    scale = min(1, native_size[0] / height, native_size[1] / width)
    return max(1, round(height * scale)), max(1, round(width * scale))


def _resize_frame(frame: Frame, window: Window) -> torch.Tensor:
    size = _get_output_size(window, frame)
    return crop_and_resize_frames(frame.pixels[None], size, window.channels, float(frame.pixel_aspect_ratio))


def _scale_pixels(pixels: torch.Tensor, scale: float) -> torch.Tensor:
    """Divides in float64, so that floats in 0 to 255 give exactly the same result as uint8."""
    return pixels if scale == 1 else pixels.double().div(1 / scale).float()


def _select_extras(source: FrameSource, window: Window, frame: Frame) -> Mapping[str, torch.Tensor]:
    """Returns the extra arrays for `window`. Raises UsageError if they cannot be resized or cut to it."""
    if not source.extras:
        return {}
    names = ", ".join(f"'{name}'" for name in source.extras)
    is_snapshot_scene = source.extras.keys() - {COLOR_FILTER_NAME} == {MASK_NAME}
    if window.size not in (None, frame.size):
        if is_snapshot_scene and COLOR_FILTER_NAME in source.extras:  # also used as a plain color clip
            log.warning(
                "'%s' is resized, so its masks and Bayer filter are not loaded, and the task sci draws its "
                "own masks. Specify --size native to use them.",
                source.name,
            )
            return {}
        raise UsageError(
            f"'{source.name}' includes {names}, which cannot be resized from {frame.size[0]}x"
            f"{frame.size[1]}. Specify --size native, or save the frames without {names}."
        )
    if window.start == 0 and window.frames in (None, source.count_frames()):
        return source.extras
    if not is_snapshot_scene:
        raise UsageError(
            f"'{source.name}' includes {names}, to which --frames and --start cannot be applied. "
            "Specify --frames all --start 0."
        )
    masks = source.extras[MASK_NAME]
    # Frame t is paired with mask t modulo the number of masks.
    return {**source.extras, MASK_NAME: masks.roll(-window.start, 0) if masks.ndim > 2 else masks}


@contextmanager
def _warn_on_read_error() -> Iterator[None]:
    """Logs a UsageError instead of raising it: an error outside the window only drops spare frames."""
    try:
        yield
    except UsageError as error:
        log.warning("Some spare frames are omitted: %s", error)


def _read_spare_frames(
    test_frames: torch.Tensor,
    preceding: Sequence[LazyFrame],
    following: Iterator[LazyFrame],
    additional: Iterable[LazyFrame],
    load_pixels: Callable[[LazyFrame], torch.Tensor],
) -> torch.Tensor:
    """Returns the frames nearest to `test_frames`, except unreadable ones and repeats of test frames."""
    max_count = min(limits.MAX_SPARE_FRAMES, limits.MAX_ELEMENT_COUNT // test_frames[0].numel())
    # Each frame is paired with its distance from the window, which is negative before the window.
    candidates = list(enumerate(preceding, -len(preceding)))
    with _warn_on_read_error():
        for candidate in enumerate(islice(following, max_count), 1):
            candidates.append(candidate)  # one at a time, to retain the frames before an error
    following_count = len(candidates) - len(preceding)
    candidates.sort(key=lambda candidate: abs(candidate[0]))
    candidates += enumerate(additional, following_count + 1)
    pixels_by_offset = {}
    for offset, lazy_frame in candidates[:max_count]:
        with _warn_on_read_error():
            pixels = load_pixels(lazy_frame)
            if pixels.isfinite().all():
                pixels_by_offset[offset] = pixels
    return drop_repeated_frames(test_frames, pixels_by_offset)
