"""Derives the output's format from the input, and checks that it can store the input's properties."""

from fractions import Fraction
from pathlib import Path

from bench.commands.reconstruct.inputs import Input
from bench.commands.reconstruct.recording import Recording
from bench.media.metadata import read_metadata
from bench.media.writing import MAX_MP4_BIT_DEPTH, VideoFormat
from bench.utils.errors import UsageError
from bench.utils.log import log

DEFAULT_FRAME_RATE = Fraction(25)
_FORMAT_NAMES = {".mp4": "an MP4 file (NAME.mp4)", "": "PNG files (NAME/)", ".npy": "a NumPy file (NAME.npy)"}
_DEINTERLACE_COMMAND = "ffmpeg -noautorotate -i INPUT -vf bwdif -c:v ffv1 progressive.mkv"


def make_video_format(
    recording: Recording, measurements: Input, suffix: str | None, requested_rate: float | None
) -> VideoFormat:
    """Returns the format of an output with `suffix` that preserves the properties of the input."""
    path = measurements if isinstance(measurements, Path) else None
    metadata = read_metadata(path, recording.window.start, recording.shape[0] // recording.span)
    if recording.span > 1 and metadata.field_order:
        log.warning("The interlace flag is ignored: each snapshot is read as one progressive exposure.")
        metadata = metadata._replace(field_order=None)
    frame_rate = DEFAULT_FRAME_RATE
    if requested_rate is not None:
        frame_rate = Fraction(requested_rate).limit_denominator(10_000)
    elif suffix == ".mp4" and (input_rate := recording.source.get_frame_rate()):
        frame_rate = input_rate * recording.span
    return VideoFormat(
        recording.shape, frame_rate, recording.first_frame.pixel_aspect_ratio, recording.bit_depth, metadata
    )


def check_output_format(name: str, suffix: str | None, video_format: VideoFormat) -> None:
    """Raises `UsageError` if the output format would lose a property of the input `name`.

    `suffix` is the output's file extension, or "" for PNG files. None means that the frames are returned as a
    tensor, in which case a lost property is only a warning.
    """
    metadata = video_format.metadata
    properties = _describe_unsupported_properties(".npy" if suffix is None else suffix, video_format)
    if suffix is None:
        if properties:
            log.warning("The returned frames are not converted: they have the %s of '%s'.", properties, name)
    elif properties:
        remedies = [f"write {formats}"] if (formats := _describe_supported_formats(video_format)) else []
        if metadata.field_order:
            progressive = video_format._replace(metadata=metadata._replace(field_order=None))
            remedies.append(
                f"deinterlace ({_DEINTERLACE_COMMAND}) and write {_describe_supported_formats(progressive)}"
            )
        raise UsageError(
            f"Cannot store the {properties} of '{name}' in {_FORMAT_NAMES[suffix]}. "
            f"Instead, {', or '.join(remedies)}."
        )
    elif metadata.has_hdr_side_data:
        log.warning(
            "The mastering display, light level and dynamic HDR metadata of '%s' are not copied. "
            "Its transfer function and primaries are copied.",
            name,
        )


def _describe_unsupported_properties(suffix: str, video_format: VideoFormat) -> str:
    """Names the properties that an output with `suffix` cannot store, or returns an empty string."""
    (_, channel_count, height, _), metadata = video_format.shape, video_format.metadata
    properties = []
    if suffix == ".mp4" and video_format.bit_depth > MAX_MP4_BIT_DEPTH:
        properties.append(f"{video_format.bit_depth}-bit depth")
    if suffix == ".npy" and (color_tags := metadata.describe_color_tags()):
        properties.append(color_tags)
    if suffix != "" and metadata.icc_profile and channel_count == 3:
        properties.append("non-sRGB ICC profile")
    if metadata.field_order and (suffix != ".mp4" or metadata.field_order == "irregular" or height % 2):
        properties.append("interlacing")
    return " and ".join(properties)


def _describe_supported_formats(video_format: VideoFormat) -> str:
    return " or ".join(
        name
        for suffix, name in _FORMAT_NAMES.items()
        if not _describe_unsupported_properties(suffix, video_format)
    )
