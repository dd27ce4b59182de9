"""Consistency checks across the frames of one source."""

from bench.core.clip import Window
from bench.media.frame import Frame, LazyFrame, composite_alpha
from bench.media.intensity_range import compute_intensity_scale, filter_requested_white
from bench.media.read_options import ReadOptions
from bench.utils.errors import UsageError


class FrameValidator:
    """Loads the frames of a window, checks each against the first, and detects whether all are gray.

    Args:
        name: Identifies the source in messages.
        window: The requested frames and channel count.
        options: Supplies `background` (the color behind transparent pixels) and `white` (the stored value
            that maps to 1).
    """

    first_frame: Frame

    def __init__(self, name: str, window: Window, options: ReadOptions) -> None:
        self.name, self.window, self.options = name, window, options
        self.loaded_count = 0
        self.is_gray = True

    @property
    def channel_count(self) -> int:
        """The requested channel count, or else 1 if all frames so far have equal channels, or else 3."""
        return self.window.channels or (1 if self.is_gray else 3)

    def load_frame(self, lazy_frame: LazyFrame) -> Frame:
        """Returns the frame without alpha. Raises UsageError if its size or sample type is inconsistent."""
        frame = composite_alpha(lazy_frame(), self.options.background)
        if not self.loaded_count:
            self.first_frame = frame
        self.loaded_count += 1
        first = self.first_frame
        if frame.size != first.size:
            raise UsageError(
                f"In '{self.name}', {frame.name} is {frame.size[0]}x{frame.size[1]} but {first.name} is "
                f"{first.size[0]}x{first.size[1]}."
            )
        # 8-bit and 16-bit frames can be mixed, unless one --white would have to apply to both.
        if frame.white_level != first.white_level and (
            self.options.white or not (frame.white_level and first.white_level)
        ):
            raise UsageError(f"In '{self.name}', {frame.name} and {first.name} have different sample types.")
        if self.is_gray and len(frame.pixels) == 3:
            # A lossy codec adds chroma noise to gray frames: up to 8/255 per pixel, and 1/255 on average.
            chroma = (frame.pixels.amax(0) - frame.pixels.amin(0)).nan_to_num() * 255
            self.is_gray = bool(
                chroma.max() <= 8 and chroma.mean() <= 1 if frame.is_lossy else not chroma.any()
            )
        return frame

    def check_frame_count(self) -> None:
        """Raises UsageError if fewer frames were loaded than the window requires."""
        if self.loaded_count < (self.window.frames or 1):
            start_clause = f" from index {self.window.start} on" if self.window.start else ""
            raise UsageError(
                f"'{self.name}' has {self.loaded_count} frames{start_clause}, too few for "
                f"{self.window.frames or 'a clip'}. Lower --frames or --start, or use --frames all."
            )

    def compute_intensity_scale(self, value_range: tuple[float, float], is_noisy: bool = False) -> float:
        """Returns the factor that maps the loaded pixels, which span `value_range`, to [0, 1]."""
        white = filter_requested_white(self.name, self.first_frame, value_range[1], self.options.white)
        if self.first_frame.has_fixed_white_level:
            return 1
        return compute_intensity_scale(self.name, self.first_frame.white_level, value_range, white, is_noisy)
