"""Which of a model's taps take part in GCR."""

from collections.abc import Iterable, Sequence

_PLACEMENTS = ("early", "mid", "late", "early+mid", "mid+late", "early+late", "full")


def place_taps(taps: Iterable[str], placement: str | Sequence[str] = "late") -> dict[str, float]:
    """Chooses the taps that GCR uses, and returns them in forward order with their depths.

    The l-th of K taps has the depth l/K. Pass the names to `with_taps`, and a list of the values
    to `gcr_loss` as `depths`.

    Args:
        taps: The names of all K taps, in forward order, such as the result of `list_taps`.
        placement: `early` is the first ⌊K/3⌋ taps, `mid` the next ⌊K/3⌋ and `late` the rest. It may
            also be `early+mid`, `mid+late`, `early+late`, `full` for all taps, or a list of names.

    >>> place_taps(["stem", "stage1", "stage2", "pool"], "late")
    {'stage2': 0.75, 'pool': 1.0}
    """
    taps = list(taps)
    if isinstance(placement, str):
        if placement not in _PLACEMENTS:
            raise ValueError(
                f"`placement` must be a list of taps or one of {', '.join(_PLACEMENTS)}, "
                f"not {placement!r}."
            )
        third = len(taps) // 3
        groups = {"early": taps[:third], "mid": taps[third : 2 * third], "late": taps[2 * third :]}
        chosen = [tap for part in placement.split("+") for tap in groups.get(part, taps)]
    else:
        chosen = list(placement)
    if missing := [tap for tap in chosen if tap not in taps]:
        raise ValueError(f"No tap is named {missing[0]!r}. The taps are: {', '.join(taps)}.")
    if not chosen:
        raise ValueError(f"`placement` {placement!r} selects none of the taps {taps}.")
    return {tap: (place + 1) / len(taps) for place, tap in enumerate(taps) if tap in chosen}
