"""Labels that a program passes as a list, an array or a column of a data frame."""

import numbers
from collections.abc import Iterable

import numpy as np

from graphprompt.data.labels.names import Labels, clean_label
from graphprompt.runtime.errors import UserError


def sequence_labels(values: Iterable[object], count: int) -> Labels:
    """Turns `count` values, of shape [n] or [n, 1], into names.

    None, NaN, pandas' NA, empty text and the number -1 are unlabelled.
    """
    listed = np.asarray(values, object).tolist() if hasattr(values, "__array__") else values
    if len(labels := [_label(value) for value in listed]) != count:
        raise UserError(
            f"There are {len(labels):,} labels for {count:,} embeddings. "
            "Give one for each, with None for the unlabelled."
        )
    return labels


def _label(value: object) -> str | None:
    if isinstance(value, list | np.ndarray):
        if np.size(value) != 1:
            raise UserError(
                f"Each label must be one name or number, not {np.size(value)}. "
                "For one-hot rows, give their argmax."
            )
        return _label(np.asarray(value, object).item())
    if isinstance(value, tuple) and len(value) == 1:
        return _label(value[0])
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        if value != value or value == -1:
            return None
        return str(int(value) if isinstance(value, float) and value.is_integer() else value)
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    is_missing = value is None or type(value).__name__ in ("NAType", "NaTType")  # pandas'
    return None if is_missing else clean_label(str(value))
