"""Recognising columns of 0 and 1 that are named for their classes."""

import collections
import re
from collections.abc import Mapping, Sequence

# As programs and spreadsheets in several languages spell them.
_ONE = re.compile(r"1([.,]0*)?(e\+00)?|x|true|wahr|vrai|verdadero|vero", re.IGNORECASE)
_ZERO = re.compile(r"(0([.,]0*)?(e\+00)?|false|falsch|faux|falso|na|nan)?", re.IGNORECASE)


def is_set(text: str) -> bool:
    return bool(_ONE.fullmatch(text.strip()))


def is_bit(text: str) -> bool:
    return is_set(text) or bool(_ZERO.fullmatch(text.strip()))


def are_classes(
    bits: Mapping[int, Sequence[str]], has_others: bool, label: int | None, may_be_class: bool
) -> bool:
    """Whether columns of bits stand for classes, and not for flags such as `blurry`.

    Args:
        bits: The cells of those columns, by column.
        has_others: Whether further columns could hold the labels.
        label: The column with a header such as `label`, if any.
        may_be_class: Whether that header could name a class too, as `tag` could.
    """
    if len(bits) < 2 or (label is not None and label not in bits):
        return False
    rows = zip(*bits.values(), strict=True)
    marks = [[at for at, text in enumerate(row) if is_set(text)] for row in rows]
    counts = collections.Counter(min(len(marked), 2) for marked in marks)
    if label is not None:  # a class called `tag`, or else a binary label beside flags
        is_plain = not has_others or counts[1] == len(marks)
        if may_be_class and len(bits) > 2:
            return is_plain and 4 * counts[2] <= counts[1]
        is_likely = may_be_class or len(bits) > 2
        return is_plain and is_likely and not counts[2] and counts[1] > counts[0]
    if not has_others:
        return counts[2] <= counts[1]
    return counts[1] == len(marks) and len({marked[0] for marked in marks}) > 1
