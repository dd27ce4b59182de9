"""Determines the white level, the stored value that maps to 1, where the dtype does not define it."""

from bench.media.frame import Frame
from bench.utils.errors import UsageError
from bench.utils.log import log

ROUNDING_TOLERANCE = 1e-3
"""Values may exceed the range by this fraction of the white level without a warning."""
CLIPPING_TOLERANCE = 0.25
"""With `--white`, values that exceed the range by up to this fraction are clipped, with a warning."""
SENSOR_WHITE_LEVELS = (255, 1023, 4095, 8191, 16383)
"""White levels of the bit depths that are commonly stored in 16-bit samples."""
BLACK_LEVEL_MARGIN = 1.125
"""A sensor's values may reach this multiple of its white level, because it adds a black level offset."""
_SIGNED_DATA_REMEDY = (
    "Black must be 0, and no flag shifts negative values: rescale the array to 0 to 1 and save it again, "
    "for example as (x + 1) / 2 for data in -1 to 1."
)


def filter_requested_white(
    name: str, frame: Frame, maximum: float, requested_white: float | None
) -> float | None:
    """Returns `requested_white` if it applies to the source `name`, or else warns and returns None.

    One `--white` value is passed to every file of a run, so it is ignored for a file that evidently has
    another scale. `frame` is any frame of the source, and `maximum` is the source's largest value.
    """
    if requested_white is None or requested_white == frame.white_level:
        return requested_white
    if frame.has_fixed_white_level:
        reason = "the video format defines its white level"
    elif frame.white_level is not None and requested_white > frame.white_level:
        reason = f"its samples cannot exceed {frame.white_level}"
    elif frame.white_level is None and maximum <= 1 + ROUNDING_TOLERANCE and requested_white >= 255:
        reason = "its values are already in 0 to 1"
    else:
        if frame.white_level is None and maximum <= 255 < requested_white / 2:
            log.warning(
                "'%s' has a maximum of %g, so --white %g makes it dark. To set the white level of one file, "
                "use --set LABEL.white=VALUE.",
                name,
                maximum,
                requested_white,
            )
        return requested_white
    log.warning("--white %g is not applied to '%s': %s.", requested_white, name, reason)
    return None


def compute_intensity_scale(
    name: str,
    white_level: int | None,
    value_range: tuple[float, float],
    requested_white: float | None,
    is_noisy: bool = False,
) -> float:
    """Returns the factor that maps `Frame.pixels` to [0, 1], or raises UsageError if that is ambiguous.

    Args:
        name: Identifies the source in messages.
        white_level: The `Frame.white_level` by which the pixels were already divided.
        value_range: The minimum and maximum of the pixels, or of their local means if `is_noisy`.
        requested_white: The value of `--white` in stored units, or None to infer it.
        is_noisy: Whether the pixels are noisy measurements, which may exceed the nominal range.
    """
    minimum, maximum = (value * (white_level or 1) for value in value_range)
    range_message = f"'{name}' has values from {minimum:g} to {maximum:g}"

    def is_within_range(level: float, tolerance: float) -> bool:
        return -tolerance <= minimum / level and maximum / level <= 1 + tolerance

    tolerance = 2 * CLIPPING_TOLERANCE if is_noisy else ROUNDING_TOLERANCE
    is_signed = minimum < -max(tolerance, CLIPPING_TOLERANCE) * max(maximum, requested_white or 0)
    if requested_white is not None:
        if not is_within_range(requested_white, max(tolerance, CLIPPING_TOLERANCE)):
            remedy = _SIGNED_DATA_REMEDY if is_signed else f"Give a larger --white, such as {maximum:g}."
            raise UsageError(f"{range_message}, far outside 0 to {requested_white:g}. {remedy}")
        if not is_within_range(requested_white, tolerance):
            log.warning("%s. They are clipped to 0 to %g.", range_message, requested_white)
        return (white_level or 1) / requested_white
    sensor_levels = [level for level in SENSOR_WHITE_LEVELS if 0 < maximum < level * BLACK_LEVEL_MARGIN]
    if white_level == 65535 and sensor_levels:
        raise UsageError(
            f"{range_message} in 16 bits: either it is very dark, or it uses fewer bits. "
            f"Give the white level: --white {max(sensor_levels[0], round(maximum))} or --white 65535."
        )
    if white_level is not None or is_within_range(1, tolerance):
        return 1
    if maximum > 16 and is_within_range(255, tolerance):
        return 1 / 255
    remedy = _SIGNED_DATA_REMEDY if is_signed else "Give the white level with --white."
    raise UsageError(f"{range_message}, which is neither 0 to 1 nor 0 to 255. {remedy}")
