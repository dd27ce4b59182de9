"""Frame figures: a column for each method, and for each frame a row of images, of crops and of error maps.

A `Scene` is the stored arrays of one task, video and seed, with one of its `rows` for each method.
"""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from bench.reporting.figures.crops import Crop, find_default_crop
from bench.reporting.figures.rendering import GRAY, wrap_label
from bench.reporting.figures.scenes import ERROR_COLORMAP, Array, Scene, convert_to_uint8

# Lengths in inches
IMAGE_WIDTH = 1.1
GAP = 0.04
LINE_HEIGHT = 0.15
LEFT_MARGIN = 0.38
_COLUMN_STEP = IMAGE_WIDTH + GAP
_LABEL_CHARACTERS = 18


class FrameBlock(NamedTuple):
    """One frame of one scene, which fills three rows of the figure."""

    scene: Scene
    frame: int
    crop: Crop

    @property
    def image_height(self) -> float:
        height, width = self.scene.shape[2:]
        return IMAGE_WIDTH * min(max(height / width, 0.25), 4)

    @property
    def height(self) -> float:
        """The height of the images, the crops, the error maps and the line of scores."""
        return 2 * self.image_height + IMAGE_WIDTH + 3 * GAP + LINE_HEIGHT + GAP


def make_blocks(scene: Scene, frames: Sequence[int] | None, crop: Crop | None) -> list[FrameBlock]:
    """By default, there is one block: the middle frame, cropped where the methods differ most."""
    frames = list(frames or [scene.scored_frames[len(scene.scored_frames) // 2]])
    crop = crop or find_default_crop(scene, frames)
    return [FrameBlock(scene, frame, crop) for frame in frames]


def draw_frames(blocks: Sequence[FrameBlock], method_titles: Mapping[str, str]) -> Figure:
    """Draws `blocks` below each other.

    The columns are the ground truth, the measurements, and each method in `method_titles`.
    """
    titles = list(map(_wrap_title, ["Ground truth", "Measurements", *method_titles.values()]))
    top = LINE_HEIGHT * (1 + max(title.count("\n") for title in titles)) + 2 * GAP
    canvas = _Canvas(LEFT_MARGIN + _COLUMN_STEP * len(titles), top + sum(block.height for block in blocks))
    for column, title in enumerate(titles):
        canvas.axes.text(_get_center(column), top - GAP, title, ha="center", va="bottom")
    for block in blocks:
        _draw_block(canvas, block, list(method_titles), top)
        top += block.height
    return canvas.figure


def _wrap_title(title: str) -> str:
    """Breaks a label before its `[parameters]` and before its `(qualifiers)`, and wraps each part."""
    parts = re.split(r"(?=\[\w+=)| (?=\()", title, maxsplit=2)
    return "\n".join(wrap_label(re.sub(r",(?=\w+=)", ", ", part), _LABEL_CHARACTERS) for part in parts)


class _Canvas:
    """A figure whose coordinates are inches from the top left corner."""

    def __init__(self, width: float, height: float) -> None:
        self.figure = Figure(figsize=(width, height))
        self.axes = self.figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0), autoscale_on=False)
        self.axes.set_axis_off()

    def draw_image(
        self, image: Array, column: int, top: float, height: float, colormap: str = "gray"
    ) -> None:
        """Draws `image`, which is (H, W, C) in [0, 255], at the width of a column."""
        left = _get_left(column)
        extent = left, left + IMAGE_WIDTH, top + height, top
        self.axes.imshow(image, colormap, clim=(0, 255), extent=extent, interpolation="none", aspect="auto")

    def draw_box(self, left: float, top: float, width: float, height: float) -> None:
        self.axes.add_patch(Rectangle((left, top), width, height, fill=False, color="#ff3b30", linewidth=0.7))


def _get_left(column: int) -> float:
    return LEFT_MARGIN + column * _COLUMN_STEP


def _get_center(column: int) -> float:
    return _get_left(column) + IMAGE_WIDTH / 2


def _draw_block(canvas: _Canvas, block: FrameBlock, methods: list[str], top: float) -> None:
    scene, frames = block.scene, [block.frame]
    error_top = top + block.image_height + IMAGE_WIDTH + 2 * GAP
    middle = (top + error_top + block.image_height) / 2
    label = f"{wrap_label(scene.video, 28, 1)}\nframe {block.frame}"
    canvas.axes.text(LEFT_MARGIN - GAP, middle, label, ha="right", va="center", ma="center", rotation=90)
    truth = scene.load_shared_array("truth")[frames]
    _draw_frame_and_crop(canvas, block, truth, 0, top)
    _draw_frame_and_crop(canvas, block, scene.make_measurement_images(frames)[0], 1, top)
    _draw_error_scale(canvas, scene.error_scale, error_top + block.image_height / 2)
    rows = {row.key.method: row for row in scene.rows}
    for column, method in enumerate(methods, 2):
        if method not in rows:
            canvas.axes.text(_get_center(column), middle, "not shown", ha="center", va="center", color=GRAY)
            continue
        estimate = scene.load_estimate(rows[method])[frames]
        _draw_frame_and_crop(canvas, block, estimate, column, top)
        (error,) = convert_to_uint8(scene.compute_error_maps(estimate, truth)[:, None])
        canvas.draw_image(error, column, error_top, block.image_height, ERROR_COLORMAP)
        score = wrap_label(scene.format_caption(rows[method])[1], _LABEL_CHARACTERS, 1)
        canvas.axes.text(
            _get_center(column), error_top + block.image_height + GAP, score, ha="center", va="top"
        )


def _draw_frame_and_crop(canvas: _Canvas, block: FrameBlock, frames: Array, column: int, top: float) -> None:
    """Draws the only frame of `frames` (1, C, H, W), and its crop below it."""
    (image,), crop, left = convert_to_uint8(frames), block.crop, _get_left(column)
    canvas.draw_image(image, column, top, block.image_height)
    height, width = block.scene.shape[2:]
    if image.shape[:2] != (height, width):  # measurements of another size have no matching region
        return
    x_scale, y_scale = IMAGE_WIDTH / width, block.image_height / height
    canvas.draw_box(
        left + crop.left * x_scale, top + crop.top * y_scale, crop.side * x_scale, crop.side * y_scale
    )
    crop_top = top + block.image_height + GAP
    cropped = image[crop.top : crop.top + crop.side, crop.left : crop.left + crop.side]
    canvas.draw_image(cropped, column, crop_top, IMAGE_WIDTH)
    canvas.draw_box(left, crop_top, IMAGE_WIDTH, IMAGE_WIDTH)


def _draw_error_scale(canvas: _Canvas, error_scale: float, middle: float) -> None:
    """Draws the color bar of the error maps, in the two columns that have none."""
    top = middle - LINE_HEIGHT
    canvas.axes.text(_get_left(1) - 2 * GAP, top + 0.05, "Absolute error", ha="right", va="center")
    canvas.draw_image(np.arange(256)[None], 1, top, 0.1, ERROR_COLORMAP)
    canvas.axes.text(_get_left(1), top + 0.1 + GAP, "0", ha="left", va="top")
    canvas.axes.text(_get_left(1) + IMAGE_WIDTH, top + 0.1 + GAP, f"≥ {error_scale:g}", ha="right", va="top")
