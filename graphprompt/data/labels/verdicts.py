"""Columns that deny a row, such as Prodigy's `answer` or Open Images' `Confidence` of 0."""

import functools
import re
from collections.abc import Iterable, Sequence

from graphprompt.data.labels.columns import Columns
from graphprompt.data.labels.names import key_of, words_of
from graphprompt.runtime.errors import UserError

# As programs and spreadsheets in several languages spell them.
_TRUE = re.compile(r"1([.,]0*)?(e\+00)?|x|t|y|yes|ja|oui|true|wahr|vrai|verdadero|vero", re.I)
_FALSE = re.compile(r"0([.,]0*)?(e\+00)?|f|n|no|nein|non|false|falsch|faux|falso", re.I)
_ACCEPTING = re.compile(
    "accept(ed)?|approved?|valid(ated)?|verified|confirm(ed)?|correct|keep|kept|included?|"
    "reviewed|checked|use|usable|present|agreed?"
)
_DENYING = re.compile(
    "reject(ed)?|ignored?|skip(ped)?|den(y|ied)|declined|discard(ed)?|deleted?|removed?|invalid|"
    "incorrect|wrong|cancell?ed|excluded?|dubious|absent|disagreed?|mislabell?ed|withdrawn"
)
_UNDECIDED = re.compile(
    "pending|draft|predicted|suggested|proposed|needs(review|id)|inreview|toreview|flagged|"
    "disputed|(un|not)(sure|certain|reviewed|verified|validated|confirmed|checked|approved)"
)
_STATUS = {"status", "state", "answer", "review", "verdict", "decision", "validation", "qa", "qc"}
_CONFIDENCE = {"confidence", "conf", "probability", "prob"}


@functools.lru_cache(maxsize=1024)
def truth_of(text: str) -> bool | None:
    return True if _TRUE.fullmatch(text) else False if _FALSE.fullmatch(text) else None


def is_verdict(header: str, values: Iterable[str]) -> bool:
    return bool(_verdicts(header, {*values}))


def denied_rows(columns: Columns, labels: Sequence[object], used: Sequence[int]) -> dict[int, str]:
    """Returns the reason for each row with a label that another column denies."""
    rows, wanted = [row for row, label in enumerate(labels) if label], {}
    denied: dict[int, str] = {}
    for condition in columns.options.where:
        name, equals, listed = condition.partition("=")
        if not equals:
            raise UserError(f"Write {columns.options.typed('where', 'COLUMN=VALUE,VALUE')}.")
        wanted[columns.chosen(name)[0]] = {x.strip().casefold() for x in listed.split(",")}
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
    """Says of each value whether it accepts its row, denies it or may do either.

    The result is empty for a column that is about something else.
    """
    words = words_of(header.rpartition(".")[2])
    if _CONFIDENCE & {*words[-2:]}:
        return {value: truth_of(value) is not False for value in values}
    if words == ["is", "valid"] or len(values) > 100:  # fastai marks its validation rows so
        return {}
    if all(not value or truth_of(value) is not None for value in values):
        subject = " ".join(w for w in words if w not in ("is", "was", "flag", "label", "to", "by"))
        if _DENYING.fullmatch(subject):
            return {value: not truth_of(value) for value in values}
        if _ACCEPTING.fullmatch(subject.rpartition(" ")[2]) or subject == "answer":
            if subject in ("valid", "correct"):  # of the label, or else of a split or a prediction
                return {value: truth_of(value) or None for value in values}
            return {value: truth_of(value) for value in values} if any(values) else {}
        return {}
    kinds = {_ACCEPTING: True, _DENYING: False, _UNDECIDED: None}
    keys = {value: key_of(value[:50]) for value in values}
    found = {x: kind for x in values for word, kind in kinds.items() if word.fullmatch(keys[x])}
    is_status = _STATUS & {*words} or found.keys() >= values - {""}
    if not is_status or not found.keys() - {"valid"}:
        return {}
    # Beside `accepted`, another value may or may not accept. Beside only `rejected`, it does.
    other = None if True in found.values() else True
    return {value: found.get(value, other) for value in values}
