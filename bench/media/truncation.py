"""Detects truncated video files, which FFmpeg reads as shorter videos without an error.

PyAV's packet index misses truncation in AVI, Matroska and fragmented MP4 files, so the declared lengths are
read from the containers' headers.
"""

from pathlib import Path

import av

_MATROSKA_SEGMENT_ID = b"\x18\x53\x80\x67"
_TS_SYNC_BYTE = 0x47
_TS_SYNC_OFFSET_BY_PACKET_SIZE = {188: 0, 192: 4, 204: 0}


def is_truncated(path: Path, container: av.container.InputContainer) -> bool:
    """Returns whether the file `path`, open as `container`, is shorter than its format requires.

    A file that was written to a pipe declares no length, and counts as complete.
    """
    file_size, format_name = path.stat().st_size, container.format.name
    if format_name.startswith("mov"):
        return _has_truncated_box(path, file_size)
    with path.open("rb") as file:
        header = file.read(2048)
    if format_name == "yuv4mpegpipe":  # a header line, then records of equal size: a marker line and a frame
        header_size = header.find(b"\n") + 1
        marker_size = header[header_size:].find(b"\n") + 1
        record_size = marker_size + next(container.demux()).size
        return (file_size - header_size) % max(1, record_size) != 0
    if format_name == "mpegts":
        return all(
            file_size % packet_size != 0
            for packet_size, sync_offset in _TS_SYNC_OFFSET_BY_PACKET_SIZE.items()
            if set(header[sync_offset:1024:packet_size]) == {_TS_SYNC_BYTE}
        )
    if format_name == "avi":
        riff_size = int.from_bytes(header[4:8], "little")
        return riff_size != 2**32 - 1 and riff_size + 8 > file_size + 1  # the last padding byte is optional
    if format_name.startswith("matroska") and _MATROSKA_SEGMENT_ID in header[:1024]:
        # The segment's size follows its ID as a variable-length integer, with all bits set if it is unknown.
        field_start = header.index(_MATROSKA_SEGMENT_ID) + len(_MATROSKA_SEGMENT_ID)
        field_size = 9 - header[field_start].bit_length()
        unknown_size = 2 ** (7 * field_size) - 1
        segment_size = int.from_bytes(header[field_start : field_start + field_size]) & unknown_size
        return segment_size != unknown_size and field_start + field_size + segment_size > file_size
    return False


def _has_truncated_box(path: Path, file_size: int) -> bool:
    """Returns whether an MP4 or MOV box that contains frames or their index extends past `file_size`."""
    box_end, box_type = 0, b""
    with path.open("rb") as file:
        while box_end + 8 <= file_size:
            file.seek(box_end)
            header = file.read(16)
            box_size, box_type = int.from_bytes(header[:4]), header[4:8]
            box_size = int.from_bytes(header[8:]) if box_size == 1 else box_size  # 1 announces a 64-bit size
            if box_size < 8:  # the box extends to the end of the file
                return False
            box_end += box_size
    return box_end > file_size and box_type in (b"mdat", b"moov", b"moof")
