"""Still and animated images, decoded at their full bit depth.

Pillow reduces color to 8 bits, so PyAV decodes 16-bit PNG and PPM, and imagecodecs 10- and 12-bit AVIF.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from functools import partial
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, ImageSequence

from bench.media.frame import Frame, FrameSource, LazyFrame, apply_orientation, make_frame
from bench.media.read_errors import translate_read_errors
from bench.utils import limits
from bench.utils.errors import UsageError

IMAGE_SUFFIXES = (
    *(".png", ".apng", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".avif"),
    *(".pbm", ".pgm", ".ppm", ".pnm", ".gif"),
)
_PNG_END_CHUNK = b"IEND\xaeB`\x82"


def open_image_file(path: Path, series_name: str | None = None) -> FrameSource:
    """Opens a still image, an animation or a TIFF stack. `series_name` selects one of a TIFF's series."""
    if path.suffix.lower() in (".tif", ".tiff"):
        from bench.media.tiff import open_tiff_file

        return open_tiff_file(path, series_name)
    with _open_with_pillow(path) as image:
        # A phone's JPEG (format MPO) can contain a preview or a depth map after the image.
        frame_count = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
        is_16_bit_color = _is_16_bit_color(image)
    # Pillow and PyAV decode a truncated GIF or APNG as a shorter animation, so the end marker is checked.
    if (image.format == "GIF" and not path.read_bytes().rstrip(b"\0\r\n").endswith(b"\0;")) or (
        is_16_bit_color and frame_count > 1 and _PNG_END_CHUNK not in path.read_bytes()
    ):
        raise UsageError(f"'{path}' is damaged or truncated.")
    if is_16_bit_color:
        iterate_frames = partial(_iterate_16_bit_frames, path)
    elif image.format == "AVIF" and (bit_depth := _read_avif_bit_depth(path)) > 8:
        iterate_frames = partial(_iterate_avif_frames, path, frame_count, bit_depth)
    else:
        iterate_frames = partial(_iterate_pillow_frames, path, frame_count)
    return FrameSource(
        str(path), iterate_frames, lambda: frame_count, partial(_compute_frame_rate, path, frame_count)
    )


def read_single_image(path: Path) -> Frame:
    """Decodes the image file `path`, which must contain exactly one frame."""
    source = open_image_file(path)
    if source.count_frames() != 1:
        raise UsageError(f"'{path}' contains {source.count_frames()} frames where one image is expected.")
    return next(source.iterate_frames())()._replace(name=path.name)


@contextmanager
def _open_with_pillow(path: Path) -> Iterator[Image.Image]:
    with translate_read_errors(path):
        try:
            with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
                image = Image.open(path)
        except Image.DecompressionBombError:
            raise UsageError(f"'{path}' is too large; the limit is {limits.MAX_SIDE} on a side.") from None
        with image:
            limits.check_clip_size(1, 3, image.height, image.width)
            yield image


def _is_16_bit_color(image: Image.Image) -> bool:
    if image.mode not in ("RGB", "RGBA") or image.format not in ("PNG", "PPM"):
        return False
    decoder_arguments = image.tile[0].args  # type: ignore[attr-defined]  # a raw mode, or (raw mode, maximum)
    return ";16" in decoder_arguments if isinstance(decoder_arguments, str) else decoder_arguments[-1] > 255


def _iterate_animation(path: Path) -> Iterator[Image.Image]:
    with _open_with_pillow(path) as animation:
        for index, image in enumerate(ImageSequence.Iterator(animation)):
            if index or not animation.info.get("default_image"):  # an APNG's default image is not a frame
                yield image.copy()


def _compute_frame_rate(path: Path, frame_count: int) -> Fraction | None:
    """Returns an animation's mean frame rate, or None if it has no frame durations.

    Every frame is decoded, because WebP and AVIF report a frame's duration only after decoding it.
    """
    durations_ms = (
        [image.info.get("duration", 0) for image in _iterate_animation(path)] if frame_count > 1 else []
    )
    if not any(durations_ms):
        return None
    return Fraction(1000 * len(durations_ms) / sum(durations_ms)).limit_denominator(1000)


def _iterate_pillow_frames(path: Path, frame_count: int) -> Iterator[LazyFrame]:
    if frame_count == 1:
        yield partial(_read_still_image, path)
    else:
        for index, image in enumerate(_iterate_animation(path)):
            yield partial(_convert_image, image, f"frame {index} of {path.name}")


def _read_still_image(path: Path) -> Frame:
    with _open_with_pillow(path) as image:
        return _convert_image(image, path.name, is_lossy=image.format in ("JPEG", "MPO", "WEBP", "AVIF"))


def _convert_image(stored_image: Image.Image, name: str, is_lossy: bool = False) -> Frame:
    image = ImageOps.exif_transpose(stored_image)
    if image.mode == "I" and stored_image.format == "PPM":
        return make_frame(np.asarray(image).astype(np.uint16), name)
    if not image.mode.startswith(("I", "F")):
        mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
        image = image.convert(f"{mode}A" if image.has_transparency_data else mode)
    return make_frame(np.asarray(image), name, is_lossy)


def _read_orientation(path: Path) -> int:
    with _open_with_pillow(path) as image:
        return image.getexif().get(ExifTags.Base.Orientation, 1)


def _iterate_16_bit_frames(path: Path) -> Iterator[LazyFrame]:
    from bench.media.video import open_video_stream

    orientation = _read_orientation(path)
    with open_video_stream(path) as (container, stream):
        for index, frame in enumerate(container.decode(stream)):
            array = frame.to_ndarray(
                format="rgb48be" if frame.format.name.startswith("rgb48") else "rgba64be"
            )
            yield partial(make_frame, apply_orientation(array, orientation), f"frame {index} of {path.name}")


def _read_avif_bit_depth(path: Path) -> int:
    from bench.media import color, video

    with video.open_video_stream(path) as (_, stream):
        return color.get_bit_depth(stream.codec_context.format) if stream.codec_context.format else 8


def _iterate_avif_frames(path: Path, frame_count: int, bit_depth: int) -> Iterator[LazyFrame]:
    from imagecodecs import avif_decode

    def decode_frame(index: int) -> Frame:
        with translate_read_errors(path):
            array = apply_orientation(avif_decode(path.read_bytes(), index), _read_orientation(path))
        white_level = 2**bit_depth - 1
        frame = make_frame(array.astype(np.float32) / white_level, path.name, is_lossy=True)
        return frame._replace(white_level=white_level, has_fixed_white_level=True)

    return (partial(decode_frame, index) for index in range(frame_count))
