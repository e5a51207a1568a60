"""Finds the range of an image with over 8 bits a channel, without no-data values and hot pixels.

One such value would otherwise set the scale, and leave a single grey level for all the rest.
"""

from typing import NamedTuple

import numpy as np

# What rasters commonly hold in place of a measurement, often without saying so.
_FILL_VALUES = {-(2**31), -99999, -32768, -32767, -9999, -999}
_FILL_VALUES |= {9999, 32767, 65535, 99999, 2**31 - 1, 2**32 - 1}
_HUGE = 1e19  # beyond this lie only fill values, such as 1e20 and float32's limits
_RARE = 0.001
_MOST_FILL_VALUES = 4
# A value is dropped if its gap to the others exceeds this multiple of their range.
_GAP = 3  # for rare values, and for a known fill value at the top, which could also be saturation
_GAP_BELOW_LISTED = 1 / 16
_GAP_BELOW, _GAP_ABOVE = 15, 1000  # for any other value, however common


class ValueRange(NamedTuple):
    """The content's lowest and highest value, a mask of real data, and whether any was left out."""

    low: float
    high: float
    has_data: np.ndarray
    is_trimmed: bool


def value_range(values: np.ndarray, no_data: float | None) -> ValueRange:
    """Finds the range. `no_data` is the no-data value that the file declares, if any."""
    has_data = np.ones(values.shape, bool)
    if values.dtype.kind == "f":
        has_data = (values > -_HUGE) & (values < _HUGE)
    if no_data is not None and abs(no_data) < _HUGE:
        has_data &= values != no_data
    if not len(ordered := values[has_data]):
        raise ValueError("it holds nothing but no-data values; leave it out")
    ordered.sort(kind="stable" if ordered.itemsize <= 2 else None)  # then a radix sort
    for _ in range(_MOST_FILL_VALUES):
        if (rest := _without_fill_value(ordered)) is None:
            break
        has_data &= (values >= rest[0]) & (values <= rest[-1])
        ordered = rest
    ordered = _without_outliers(_without_outliers(ordered)[::-1])[::-1]
    return ValueRange(float(ordered[0]), float(ordered[-1]), has_data, len(ordered) < values.size)


def _without_fill_value(ordered: np.ndarray) -> np.ndarray | None:
    """Drops the lowest or highest value if it is too far out to be real. None if neither is."""
    low, high = float(ordered[0]), float(ordered[-1])
    if low == high:
        return None
    above = ordered[np.searchsorted(ordered, ordered[0], "right") :]
    below = ordered[: np.searchsorted(ordered, ordered[-1], "left")]
    next_low, next_high = float(above[0]), float(below[-1])
    if next_low == high:  # an image of only two values is a mask
        return None
    gap = _GAP_BELOW_LISTED if low < 0 and low in _FILL_VALUES else _GAP_BELOW
    # The lowest value may be the background of a uniform shape. Dropping it would turn the shape as
    # black as the background.
    is_background = low >= 0 and above[len(above) // 10] == above[0]
    if next_low - low > gap * (high - next_low) and not is_background:
        return above
    if high - next_high > (_GAP if high in _FILL_VALUES else _GAP_ABOVE) * (next_high - low):
        return below
    return None


def _without_outliers(ordered: np.ndarray) -> np.ndarray:
    """Drops up to 0.1% of the values from the end, if a wide gap separates them from the rest."""
    last = ordered[-int(_RARE * len(ordered)) - 2 :].astype(np.float64)
    distances = np.abs(last - float(ordered[0]))
    is_gap = (np.diff(distances) > _GAP * distances[:-1]) & (distances[:-1] > 0)
    return ordered[: len(ordered) - len(is_gap) + is_gap.argmax()] if is_gap.any() else ordered
