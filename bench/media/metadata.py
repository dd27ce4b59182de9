"""Properties of a video or image that its decoded pixels do not carry: color encoding and field order."""

import io
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple

import av
import av.filter
import numpy as np
from PIL import Image, ImageCms

from bench.media.array_files import ARRAY_SUFFIXES
from bench.media.color import UNSPECIFIED_COLOR_TAG
from bench.media.directories import list_image_files
from bench.media.images import IMAGE_SUFFIXES
from bench.media.read_options import YUV_SUFFIX
from bench.media.video import open_video_stream, read_display_matrix
from bench.utils.errors import UsageError

type FieldOrder = Literal["tff", "bff", "irregular"]
"""Top field first, bottom field first, or irregular: the order changes, or frames are rotated or flipped."""

# Codes of ITU-T H.273.
_SDR_TRANSFERS = (1, UNSPECIFIED_COLOR_TAG, 4, 5, 6, 7, 13, 14, 15)
_STANDARD_PRIMARIES = (1, UNSPECIFIED_COLOR_TAG, 5, 6, 7, 22)
_RESERVED_CODES = (0, 3)
_TRANSFER_NAMES = {8: "linear", 16: "HDR PQ", 18: "HDR HLG"}
_PRIMARIES_NAMES = {9: "BT.2020", 11: "DCI-P3", 12: "Display P3"}
_HDR_SIDE_DATA = ("MASTERING_DISPLAY_METADATA", "CONTENT_LIGHT_LEVEL", "DYNAMIC_HDR_PLUS", "DOVI_METADATA")
_COLORANT_TOLERANCE = 0.02


class VideoMetadata(NamedTuple):
    """Color encoding and interlacing. `primaries` and `transfer` are ITU-T H.273 codes."""

    primaries: int = UNSPECIFIED_COLOR_TAG
    transfer: int = UNSPECIFIED_COLOR_TAG
    icc_profile: bytes | None = None
    """The embedded ICC profile, if it is an RGB profile whose primaries differ from sRGB."""
    has_hdr_side_data: bool = False
    field_order: FieldOrder | None = None
    """None for progressive video."""
    has_vertical_chroma_subsampling: bool = False

    def describe_color_tags(self) -> str:
        """Describes the tags that are incompatible with SDR BT.709, or returns an empty string if none is."""
        parts = []
        if self.transfer not in _SDR_TRANSFERS:
            parts.append(f"transfer function {_TRANSFER_NAMES.get(self.transfer, self.transfer)}")
        if self.primaries not in _STANDARD_PRIMARIES:
            parts.append(f"wide-gamut primaries {_PRIMARIES_NAMES.get(self.primaries, self.primaries)}")
        return " and ".join(parts)


def read_metadata(path: Path | None, start: int, frame_count: int) -> VideoMetadata:
    """Returns the metadata of `frame_count` frames from index `start`.

    Array files, raw YUV files and in-memory arrays (`path` is None) have the default metadata.
    """
    if path is None or (path.suffix.lower() in (*ARRAY_SUFFIXES, YUV_SUFFIX) and not path.is_dir()):
        return VideoMetadata()
    if path.is_dir() or path.suffix.lower() in IMAGE_SUFFIXES:
        return _read_image_metadata(list_image_files(path)[start] if path.is_dir() else path)
    return _read_video_metadata(path, start, frame_count)


def _read_video_metadata(path: Path, start: int, frame_count: int) -> VideoMetadata:
    metadata, field_orders = None, set()
    with open_video_stream(path) as (container, stream):
        for frame in islice(container.decode(stream), start, start + frame_count):
            primaries, transfer = (
                UNSPECIFIED_COLOR_TAG if code in _RESERVED_CODES else int(code)
                for code in (frame.color_primaries, frame.color_trc)
            )
            metadata = metadata or VideoMetadata(
                primaries,
                transfer,
                has_hdr_side_data=any(key.name in _HDR_SIDE_DATA for key in frame.side_data),
                has_vertical_chroma_subsampling=frame.format.chroma_height(4) < 4,
            )
            if (primaries, transfer) != metadata[:2] and (
                metadata.describe_color_tags() or VideoMetadata(primaries, transfer).describe_color_tags()
            ):
                raise UsageError(
                    f"The color primaries or transfer function change within '{path}'. Select one part with "
                    "--start and --frames."
                )
            if frame.interlaced_frame:
                field_orders.add(_get_field_order(frame))
    field_order = "irregular" if len(field_orders) > 1 else next(iter(field_orders), None)
    return (metadata or VideoMetadata())._replace(field_order=field_order)


def _get_field_order(frame: av.VideoFrame) -> FieldOrder:
    if read_display_matrix(frame)[3] <= 0:  # stored rows are not displayed from top to bottom
        return "irregular"
    # PyAV does not expose the top-field-first flag.
    return "tff" if apply_filter(frame, "select", "eq(interlace_type,TOPFIRST)") else "bff"


def apply_filter(frame: av.VideoFrame, name: str, arguments: str) -> list[av.VideoFrame]:
    """Returns the frames that the FFmpeg filter `name` outputs for the single input `frame`."""
    graph = av.filter.Graph()
    source = graph.add(
        "buffer",
        video_size=f"{frame.width}x{frame.height}",
        pix_fmt=frame.format.name,
        time_base=str(frame.time_base or 1),
        colorspace=str(int(frame.colorspace)),
        range=str(int(frame.color_range)),
    )
    graph.link_nodes(source, graph.add(name, arguments), graph.add("buffersink")).configure()
    graph.vpush(frame)
    try:
        return [graph.vpull()]
    except av.BlockingIOError:
        return []


def _read_image_metadata(path: Path) -> VideoMetadata:
    metadata = VideoMetadata()
    if path.suffix.lower() in (".png", ".apng", ".avif"):  # the formats with H.273 codes
        with suppress(UsageError):  # FFmpeg cannot decode some variants that Pillow decodes
            # FFmpeg flags an Adam7 PNG as interlaced, but it has no fields.
            metadata = _read_video_metadata(path, 0, 1)._replace(field_order=None)
    with suppress(OSError, ValueError, ImageCms.PyCMSError), Image.open(path) as image:
        profile = image.info.get("icc_profile")
        if profile and not metadata.describe_color_tags() and _has_custom_primaries(profile):
            return VideoMetadata(icc_profile=profile)
    return metadata


def _has_custom_primaries(icc_profile: bytes) -> bool:
    profile = ImageCms.ImageCmsProfile(io.BytesIO(icc_profile)).profile
    if profile.xcolor_space.strip() != "RGB" or not profile.is_matrix_shaper:
        return False
    srgb = ImageCms.createProfile("sRGB")
    return any(
        not np.allclose(getattr(profile, name)[0], getattr(srgb, name)[0], atol=_COLORANT_TOLERANCE)
        for name in ("red_colorant", "green_colorant", "blue_colorant")
    )
