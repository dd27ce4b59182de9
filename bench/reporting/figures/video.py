"""`bench.save_video`: an MP4 file with the ground truth, the measurements and each estimate side by side.

A `Scene` is the stored arrays of one task, video and seed, with one of its `rows` for each method.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import av
from av.video.reformatter import Colorspace
from matplotlib import get_data_path
from PIL import Image, ImageDraw, ImageFont

from bench.reporting.figures.rendering import wrap_label
from bench.reporting.figures.scenes import Array, Scene, convert_to_uint8, find_scenes
from bench.reporting.renaming import Renames
from bench.reporting.selection import NameFilter, select_results
from bench.store.result_store import Directory
from bench.store.results import load
from bench.utils.atomic_write import atomic_write
from bench.utils.errors import UsageError
from bench.utils.log import log
from bench.utils.paths import expand_home
from bench.utils.text import strip_control_characters

FRAME_RATE = 10
MIN_SCENE_SECONDS = 2
"""A shorter clip is repeated."""
MIN_TILE_SIDE = 256
MAX_TILE_SIDE = 960
"""The range of the longer side of a tile, in pixels."""
MAX_COLUMNS = 5
_BACKGROUND = "#202124"
_BT709 = 1  # the ITU-T H.273 code of the primaries, the transfer function and the matrix


def save_video(
    *directories: Directory,
    output: Directory,
    methods: NameFilter = None,
    tasks: NameFilter = None,
    videos: NameFilter = None,
    metrics: NameFilter = None,
    rename: Renames = None,
) -> Path:
    """Writes an H.264 video that plays each task and video in turn, with one captioned tile for each method.

    Args:
        *directories: One or more results directories, which are merged.
        output: The `.mp4` file to write. An existing file is replaced.
        methods: The methods to show, in this order, as in `bench.report`.
        tasks: The tasks to show.
        videos: The videos to show.
        metrics: The first quality metric among these appears in the captions. Default: the primary metric.
        rename: The names to show, as in `bench.report`.

    Returns:
        The path of the file.
    """
    path = expand_home(output)
    if path.suffix.lower() != ".mp4":
        raise UsageError(f"--video takes a file name that ends in .mp4, got '{output}'.")
    selection = select_results(
        load(*directories), methods, tasks, videos, metrics, published="none", rename=rename
    )
    scenes = find_scenes(selection.rows, selection.ranking_metric, in_table_order=True)
    if not scenes:
        raise UsageError("--video needs the reconstructed frames, which are not stored with these results.")
    for scene in scenes:
        for note in scene.omission_notes:
            log.warning("%s", strip_control_characters(f"{scene.title}: {note}"))
    layout = _Layout(scenes)
    try:
        _encode_mp4(path, chain.from_iterable(map(layout.draw_scene, scenes)), layout.size)
    except (OSError, av.FFmpegError) as error:
        raise UsageError(f"Cannot write '{output}': {error.strerror}.") from error
    return path


class _Layout:
    """A grid of tiles of one size, which fits every scene. Lengths are in pixels."""

    def __init__(self, scenes: Sequence[Scene]) -> None:
        sizes = [_compute_display_size(*scene.shape[2:]) for scene in scenes]
        self.tile_width = max(MIN_TILE_SIDE, *(width for width, _ in sizes))
        self.tile_height = max(height for _, height in sizes)
        self.font_size = self.tile_width // 16
        self.gap, self.line_height = self.font_size // 2, self.font_size * 4 // 3
        tile_count = 2 + max(len(scene.rows) for scene in scenes)
        row_count = math.ceil(tile_count / MAX_COLUMNS)
        self.column_count = math.ceil(tile_count / row_count)
        self.row_height = 2 * self.line_height + self.tile_height + self.gap
        width = self.column_count * (self.tile_width + self.gap) + self.gap
        height = self.line_height + 2 * self.gap + row_count * self.row_height
        self.size = width + width % 2, height + height % 2  # 4:2:0 chroma requires even sides
        self.font = ImageFont.truetype(Path(get_data_path(), "fonts/ttf/DejaVuSans.ttf"), self.font_size)

    def draw_scene(self, scene: Scene) -> Iterator[Image.Image]:
        """Yields the video frames of `scene`. The estimates are read from disk one frame at a time."""
        frame_count = scene.shape[0]
        measurements, measurement_caption = scene.make_measurement_images(range(frame_count))
        clips = [scene.load_shared_array("truth"), measurements, *map(scene.load_estimate, scene.rows)]
        captions = [("Ground truth", ""), ("Measurements", measurement_caption)]
        background = Image.new("RGB", self.size, _BACKGROUND)
        self._draw_text(background, scene.title, self.gap, self.gap, self.size[0] - 12 * self.font_size)
        for index, lines in enumerate([*captions, *map(scene.format_caption, scene.rows)]):
            left, top = self._get_tile_position(index)
            for line_index, line in enumerate(lines):
                self._draw_text(background, line, left, top + line_index * self.line_height, self.tile_width)
        repeat_count = math.ceil(MIN_SCENE_SECONDS * FRAME_RATE / frame_count)
        for frame in [*range(frame_count)] * repeat_count:
            image = background.copy()
            position = self.size[0] - self.gap, self.gap
            ImageDraw.Draw(image).text(position, f"frame {frame}", "white", self.font, anchor="ra")
            for index, clip in enumerate(clips):
                left, top = self._get_tile_position(index)
                image.paste(self._make_tile(clip[frame]), (left, top + 2 * self.line_height))
            yield image

    def _get_tile_position(self, index: int) -> tuple[int, int]:
        """Returns the top left corner of the tile's caption."""
        row, column = divmod(index, self.column_count)
        left = self.gap + column * (self.tile_width + self.gap)
        return left, self.line_height + 2 * self.gap + row * self.row_height

    def _make_tile(self, frame: Array) -> Image.Image:
        """Scales `frame` (C, H, W) to fit a tile. Enlarging repeats pixels, so that it hides no artifacts."""
        (pixels,) = convert_to_uint8(frame[None])
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        scale = min(self.tile_width / image.width, self.tile_height / image.height)
        if scale >= 1:
            return image.resize(
                (image.width * int(scale), image.height * int(scale)), Image.Resampling.NEAREST
            )
        size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
        return image.resize(size, Image.Resampling.LANCZOS)

    def _draw_text(self, image: Image.Image, text: str, left: int, top: int, max_width: int) -> None:
        """Draws one line, in a smaller font if it would be wider than `max_width`."""
        text = wrap_label(text, 4 * max_width // self.font_size, 1)
        size = self.font_size * min(1, max_width / (self.font.getlength(text) or 1))
        ImageDraw.Draw(image).text((left, top), text, "white", self.font.font_variant(size=int(size)))


def _compute_display_size(height: int, width: int) -> tuple[int, int]:
    """Returns the (width, height) of a clip, enlarged by an integer factor or reduced to the tile limits."""
    side = max(height, width)
    scale = MAX_TILE_SIDE / side if side > MAX_TILE_SIDE else math.ceil(MIN_TILE_SIDE / side)
    return max(1, round(width * scale)), max(1, round(height * scale))


def _encode_mp4(path: Path, images: Iterator[Image.Image], size: tuple[int, int]) -> None:
    """Encodes `images` as 4:2:0 BT.709, which every player supports, at a visually lossless quality."""
    with atomic_write(path) as file, av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("libx264", FRAME_RATE, {"crf": "12", "preset": "veryfast"})
        codec = stream.codec_context
        (codec.width, codec.height), codec.pix_fmt = size, "yuv420p"
        codec.color_primaries = codec.color_trc = codec.colorspace = _BT709
        for image in images:
            frame = av.VideoFrame.from_image(image).reformat(
                format="yuv420p", dst_colorspace=Colorspace.ITU709
            )
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
