"""Finds columns that reject a row's label, such as Prodigy's `answer` or a `Confidence` of 0."""

import functools
import re
from collections.abc import Iterable, Sequence

from graphprompt.data.labels.columns import Columns, MissingColumn
from graphprompt.data.labels.names import key_of, words_of
from graphprompt.runtime.errors import UserError

# As programs and spreadsheets in several languages spell them.
_TRUE = re.compile(r"1([.,]0*)?(e\+00)?|x|t|y|yes|ja|oui|true|wahr|vrai|verdadero|vero", re.I)
_FALSE = re.compile(r"0([.,]0*)?(e\+00)?|f|n|no|nein|non|false|falsch|faux|falso", re.I)
_ACCEPTING = re.compile(
    "accept(ed)?|approved?|valid(ated)?|verified|confirm(ed)?|correct|keep|kept|included?|"
    "reviewed|checked|use|usable|present|answer|agreed?|ok|good|pass(ed)?"
)
_DENYING = re.compile(
    "reject(ed|ion)?|ignored?|skip(ped)?|den(y|ied)|declined|discard(ed)?|deleted?|removed?|wrong|"
    "invalid|incorrect|cancell?ed|exclu(ded?|sion)|dubious|absent|disagreed?|mislabell?ed|withdrawn"
)
_UNDECIDED = re.compile(
    "pending|draft|predicted|suggested|proposed|needs(review|id)|inreview|toreview|flagged|bad|"
    "fail(ed)?|error|disputed|(un|not)(sure|certain|reviewed|verified|validated|confirmed|checked)"
)
_STATUS = {"status", "state", "answer", "review", "verdict", "decision", "validation", "qa", "qc"}
_FILLERS = {"is", "was", "flag", "label", "by", "reason", "human", "expert", "user", "manually"}


@functools.lru_cache(maxsize=1024)
def truth_of(text: str) -> bool | None:
    return True if _TRUE.fullmatch(text) else False if _FALSE.fullmatch(text) else None


def is_verdict(header: str, values: Iterable[str]) -> bool:
    return bool(_verdicts(header, {*values}))


def denied_rows(columns: Columns, labels: Sequence[object], used: Sequence[int]) -> dict[int, str]:
    """Returns the name of the rejecting column for each labelled row that is rejected.

    A column rejects a row by its own meaning, or because the row fails a `where` condition.
    """
    rows, wanted = [row for row, label in enumerate(labels) if label], {}
    denied: dict[int, str] = {}
    for condition in columns.options.where:
        name, equals, listed = condition.partition("=")
        if not equals:
            raise UserError(f"Write {columns.options.typed('where', 'COLUMN=VALUE,VALUE')}.")
        try:
            wanted[columns.chosen(name)[0]] = {x.strip().casefold() for x in listed.split(",")}
        except MissingColumn as error:
            option = columns.options.typed("where", condition)
            raise UserError(f"{option} does not fit; an empty value forgets it. {error}") from None
    for at in sorted({*range(columns.width)} - {*used} | {*wanted}):
        name, cells = columns.name(at), columns.values(at)
        values = {cells[row] for row in rows}
        verdicts = _verdicts(name, values)
        if at in wanted:
            verdicts = {x: bool({x.casefold(), "*"} & wanted[at]) for x in values}
        undecided = sorted(value for value, verdict in verdicts.items() if verdict is None)
        accepted = sorted(value for value, verdict in verdicts.items() if verdict)
        if undecided or (verdicts and not accepted):
            some = ",".join(accepted[:9]) or "VALUE,VALUE"
            raise UserError(
                f"The column {name} of {columns.file} may deny the labels of its rows with "
                f"{', '.join(repr(x[:50]) for x in (undecided or sorted(values))[:9])}. Choose the "
                f"rows with {columns.options.typed('where', f'{name}={some}')}, or take all with "
                f"{columns.options.typed('where', f'{name}=*')}. {columns.listing()}"
            )
        denied |= {row: name for row in rows if verdicts.get(cells[row]) is False}
    return denied


def _verdicts(header: str, values: set[str]) -> dict[str, bool | None]:
    """Maps each value to True if it accepts its row, False if it rejects it, or None if unclear.

    The result is empty for a column that is about something else.
    """
    words = words_of(header.rpartition(".")[2])
    subject = "".join(word for word in words if word not in _FILLERS)
    truths = {value: truth_of(value) for value in values}
    are_bits = all(truth is not None for value, truth in truths.items() if value)
    if {"confidence", "conf"} & {*words[-2:]}:
        return {value: truth is not False for value, truth in truths.items()}
    if _DENYING.fullmatch(subject) or (_UNDECIDED.fullmatch(subject) and are_bits):
        marked = False if are_bits and _DENYING.fullmatch(subject) else None
        return {x: True if not x or truths[x] is False else marked for x in values}
    if words == ["is", "valid"] or len(values) > 100:  # fastai's `is_valid` marks validation rows
        return {}
    if are_bits:
        # may describe a split, a prediction or a product instead of the label
        if subject in ("valid", "correct", "ok", "good"):
            return {value: truth or None for value, truth in truths.items()}
        return truths if any(values) and _ACCEPTING.fullmatch(subject) else {}
    kinds = {_ACCEPTING: True, _DENYING: False, _UNDECIDED: None}
    found = {x: kind for x in values for y, kind in kinds.items() if y.fullmatch(key_of(x[:50]))}
    if not found.keys() - {"valid"}:
        return {}
    if _STATUS & {*words}:
        # If the column uses `accepted`, an unknown value is unclear. If it uses only words such as
        # `rejected`, an unknown value accepts.
        return {x: found.get(x, None if True in found.values() else True) for x in values}
    if values - found.keys() - {""} or {"present", "absent", "good"} & {*map(key_of, found)}:
        return {}
    return {value: found.get(value, True) or None for value in values}
