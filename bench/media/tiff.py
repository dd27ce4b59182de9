"""TIFF images and stacks. They need tifffile: Pillow reduces color to 8 bits and ignores hyperstack axes."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage

from bench.media.frame import Frame, FrameSource, apply_orientation, make_frame
from bench.media.read_errors import translate_read_errors
from bench.utils import limits
from bench.utils.errors import UsageError
from bench.utils.names import match_name


def open_tiff_file(path: Path, series_name: str | None = None) -> FrameSource:
    """Opens each page except thumbnails as a frame. A file with several series needs `series_name`."""
    with translate_read_errors(path), path.open("rb") as stream, TiffFile(stream) as file:
        pages: list[Any] = list(file.pages)
        for page in pages:
            limits.check_clip_size(1, 1, page.imagelength, page.imagewidth)
        if not pages or _is_truncated(file, pages):
            raise UsageError(f"'{path}' is damaged or truncated.")
        if file.is_imagej or file.is_ome or file.is_shaped:
            series = _select_series(file, path, series_name)
            _check_series_axes(series or file.series[0], len(pages), path)
            if series is not None:
                if any(page is None or page.parent is not file for page in series.pages):
                    raise UsageError(f"The series in '{path}' continues in other files. Save it as one TIFF.")
                pages = [page.aspage() for page in series.pages]
        offsets = [page.offset for page in pages if not page.is_reduced]
    frames = [
        partial(_read_page, path, offset, f"page {index} of {path.name}" if len(offsets) > 1 else path.name)
        for index, offset in enumerate(offsets)
    ]
    return FrameSource(str(path), lambda: iter(frames), lambda: len(frames))


def _is_truncated(file: TiffFile, pages: list[Any]) -> bool:
    """Returns whether the last page links to a missing page (tifffile only logs that), or lacks pixels."""
    file.filehandle.seek(file.pages.next_page_offset or 0)
    return any(file.filehandle.read(file.tiff.offsetsize)) or any(
        offset + byte_count > file.filehandle.size
        for page in pages
        for offset, byte_count in zip(page.dataoffsets, page.databytecounts, strict=True)
    )


def _select_series(file: TiffFile, path: Path, series_name: str | None) -> Any:
    """Returns the series with this name or index, or None if all pages form one sequence."""
    all_series = [series for series in file.series if not series.keyframe.is_reduced]
    # Appending frame by frame gives one series per page. In OME, every series is a separate image.
    if len(all_series) < 2 or (not file.is_ome and all(len(series) == 1 for series in all_series)):
        return None
    series_by_name = {series.name: series for series in reversed(all_series) if series.name}
    series_by_name |= {str(index): series for index, series in enumerate(all_series)}
    if series_name is not None and (name := match_name(series_name, series_by_name)):
        return series_by_name[name]
    descriptions = [
        f"{index}: {series.name or 'unnamed'} {series.shape}" for index, series in enumerate(all_series)
    ]
    raise UsageError(
        f"'{path}' contains {len(all_series)} series ({'; '.join(descriptions[:8])}). "
        "Select one by index or name with --variable."
    )


def _check_series_axes(series: Any, page_count: int, path: Path) -> None:
    """Raises UsageError unless the pages of `series` vary along one axis that can be time."""
    page_axes = [
        (axis, length)
        for axis, length in zip(series.axes, series.shape, strict=True)
        if axis not in "YXS" and length > 1
    ]
    # ImageJ labels a stack's only axis "channels" by default, so a long channel axis is read as time.
    if len(page_axes) > 1 or any(axis == "C" and length <= 4 for axis, length in page_axes):
        raise UsageError(
            f"'{path}' has the axes {series.axes} {series.shape}, so its pages are not a single sequence of "
            "frames. Save one channel and slice, or RGB."
        )
    if series.axes == "SYX":
        raise UsageError(
            f"'{path}' could contain {series.shape[0]} gray frames or one color frame. "
            "Save it with photometric='minisblack', or with its channels last."
        )
    if any(length > page_count for _, length in page_axes):
        raise UsageError(
            f"'{path}' indexes only {page_count} of its pages. Save it as a BigTIFF or a .npy file."
        )


def _read_page(path: Path, offset: int, name: str) -> Frame:
    with translate_read_errors(path), path.open("rb") as stream, TiffFile(stream) as file:
        file.filehandle.seek(offset)
        page = TiffPage(file, index=0)
        array = page.asarray()
        array = np.atleast_3d(np.moveaxis(array, 0, -1) if page.axes == "SYX" else array)
        photometric = page.photometric
        is_decoded_to_rgb = photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG
        if photometric == PHOTOMETRIC.PALETTE and page.colormap is not None:
            palette = page.colormap.T
            array = (palette >> 8 if palette.max() > 255 else palette).astype(np.uint8)[array[..., 0]]
        elif not is_decoded_to_rgb and (
            photometric not in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB)
            or array.ndim > 3
            or array.shape[2] > 4
        ):
            raise UsageError(f"'{path}' is neither gray nor RGB. Convert it to one of them.")
        frame = make_frame(apply_orientation(array, page.tags.valueof("Orientation", 1)), name)
        if frame.white_level and photometric != PHOTOMETRIC.PALETTE and page.bitspersample not in (1, 8, 16):
            white_level = 2**page.bitspersample - 1
            frame = frame._replace(
                pixels=frame.pixels * (frame.white_level / white_level), white_level=white_level
            )
        if photometric == PHOTOMETRIC.MINISWHITE:
            frame.pixels[0] = 1 - frame.pixels[0]
        if page.extrasamples[:1] == (EXTRASAMPLE.ASSOCALPHA,):  # premultiplied: already composited onto black
            frame = frame._replace(pixels=frame.pixels[:-1])
        return frame
