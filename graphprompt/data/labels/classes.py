"""Which labels name a class, whether they come from cells, folders or a program."""

import collections
import re
from collections.abc import KeysView

from graphprompt.data.labels.names import Labels, folded, key_of
from graphprompt.data.labels.options import LabelOptions
from graphprompt.runtime.errors import UserError

_MISSING = re.compile(
    r"NA|na|NaN|nan|NAN|\\N|-1(\.0)?|[-–—]+|\?+|\.|#[\w/]+[!?]|#NV|#\w/\w|"
    r"(?i:n/a|n\.a\.|<na>|null|\(blank\)|_?un_?labell?ed|no[ _-]label|not[ _-]labell?ed|"
    r"no cv result)"
)
_DOUBTFUL = re.compile(
    r"na|nan|nil|none|unk|tb[dc]|todo|skip(ped)?|ignored?|pending|missing|dontknow|idk|noclass|"
    r"ca(nt|nnot)tell|indet(erminate)?|needs(review|id|label)|to(sort|label|check|review|classify)|"
    r"(un|not)(known|sure|clear|certain|identified|identifiable|classified|determined|assigned|"
    r"sorted|reviewed|defined|specified|categori[sz]ed|tagged|annotated)s?|unbekannt|inconnu|"
    r"desconocido|noneoftheabove|ditto|[\"〃]|unlabell?ed.+|.+unlabell?ed"
)
_SHORT_WORD = re.compile(r"(?<![^\W\d_])[^\W\d_]{1,2}(?![^\W\d_])")
_SPECIESNET = re.compile(r"[0-9a-f-]{36};(?:[^;]*;){5}([^;]+)")  # an id, a taxonomy and a name


def is_missing(name: str) -> bool:
    """Whether this is how programs and spreadsheets write that there is no value."""
    return bool(_MISSING.fullmatch(name))


def settle_classes(
    labels: Labels, origin: str, options: LabelOptions, are_cells: bool = False
) -> tuple[Labels, dict[str, str]]:
    """Turns labels as written into class names, with None for those that mean "no label".

    Also returns notes for the user, by heading, on which labels were dropped or merged. Raises a
    `UserError` for a label that may or may not be a class, such as `unknown`. `are_cells` says that
    the labels come from a file, where a cell may hold a list of keywords.
    """
    texts = collections.Counter(filter(None, labels))
    names, sizes = {text: _name(text, options) for text in texts}, collections.Counter[str]()
    for text, name in names.items():
        sizes.update({name: texts[text]} if name else {})
    free = [name for name in sorted(sizes) if not options.keeps(name)]
    spelt = [] if "*" in options.keep_label else [name for name in free if not is_missing(name)]
    if doubtful := [name for name in free if _is_doubtful(name, sizes.keys())]:
        raise UserError(
            f"Cannot tell whether {', '.join(doubtful[:9])} in {origin} is a class. If it means "
            f"unlabelled, add {options.typed('no_label', *doubtful[:9])}. If it is a class, add "
            f"{options.typed('keep_label', *doubtful[:9])}."
        )
    if are_cells and (lists := keyword_lists(spelt, sizes.keys())):
        raise UserError(
            f"Labels in {origin} look like lists of keywords, such as {lists[0]!r}. Keep one "
            f"class in each cell, or choose another column with "
            f"{options.typed('label_column', 'NAME')}. If each list is a class, add "
            f"{options.typed('keep_label', '*')}."
        )
    classes: dict[str | None, str | None] = {name: None for name in free if is_missing(name)}
    facts = {"Unlabelled if": ", ".join([*options.no_label, *map(str, classes)])}
    joined = _joined(spelt, sizes, origin, options)
    facts["Joined"] = ", ".join([f"{old} to {new}" for old, new in joined.items()][:9])
    classes |= joined.items()
    final = {text: classes.get(name, name) for text, name in names.items()}
    return [final[x] if x else None for x in labels], {k: v for k, v in facts.items() if v}


def _name(text: str, options: LabelOptions) -> str | None:
    name = options.label(text)
    found = name and "*" not in options.keep_label and _SPECIESNET.fullmatch(name)
    return options.label(found[1]) if found else name


def _is_doubtful(name: str, names: KeysView[str]) -> bool:
    """Whether `name` could be either a class or a way to write "no label", given all `names`."""
    if name in ("-1", "-1.0"):  # a class in a -1/+1 coding, or a point on a scale
        return bool(names & {"-2", "-2.0", "+1"}) or {*names} - {name} in ({"1"}, {"1.0"})
    if name in ("NA", "na"):  # Namibia or North America, or a syllable
        pattern = "[A-Z]{2}" if name == "NA" else "[a-z]{1,2}|[a-z]{2}[iu]"
        return len(names) > 2 and all(re.fullmatch(pattern, other) for other in names)
    # a symbol such as "-" may be a class if the other classes are symbols or single characters
    if is_missing(name):
        is_alphabet = len(name) == 1 and len(names) > 12 and all(len(x) == 1 for x in names)
        return not name[0].isalnum() and (is_alphabet or bool(names & {"+", "!", "/", "="}))
    if name == "0":  # what a spreadsheet's lookup makes of an empty cell
        return len(names) > 2 and all(x == "0" or (x[2:] and x[0].isalpha()) for x in names)
    is_code = re.fullmatch(r"(-?999+|-99|-100)(\.0)?", name) and len(names) < 100
    is_guess = name.endswith("?") and name.rstrip("? ") in names
    return bool(is_code or is_guess or _DOUBTFUL.fullmatch(key_of(name)))


def keyword_lists(free: list[str], names: KeysView[str]) -> list[str]:
    """Returns the labels in `free` that look like lists, since their parts also occur elsewhere.

    The names of a taxonomy such as `felidae;lynx` share parts too, but each part keeps its
    position.
    """
    parts = {name: [*filter(None, re.split(" ?[,;|] ?", name))] for name in free}
    uses: dict[str, set[int | str]] = collections.defaultdict(set)
    for name, some in parts.items():
        for place, part in enumerate(some):
            uses[part].add(place if ";" in name else name)
    words = {name: re.split("[ +/&]+", name) for name in free}
    vocabulary = {word for some in words.values() for word in some}
    are_mixed = len({*map(len, words.values())}) > 2 and (
        len(vocabulary) < len(free) or "".join(vocabulary).isdecimal()
    )
    return [
        name
        for name, some in parts.items()
        if (some[1:] and any(part in names or len(uses[part]) > 1 for part in some))
        or (words[name][1:] and (are_mixed or all(word in names for word in words[name])))
    ]


def _joined(
    names: list[str], sizes: collections.Counter[str], origin: str, options: LabelOptions
) -> dict[str, str]:
    """Maps each rarer spelling, such as `roe_deer`, to the commonest one, such as `Roe deer`.

    Spellings that differ in a word of one or two letters, such as `A` and `a`, are refused, since
    they may be two classes.
    """
    spellings = collections.defaultdict(list)
    for name in sorted(names, key=lambda name: -sizes[name]):
        key = re.sub(r"(?<=[^\W\d])[ _-](?=[^\W\d])", " ", folded(name))
        spellings[re.sub(r"^(\d+)\.0$", r"\1", key)].append(name)
    for alike in spellings.values():
        if len({tuple(_SHORT_WORD.findall(name)) for name in alike}) > 1:
            raise UserError(
                f"Cannot tell whether {' and '.join(alike)} in {origin} are one class. If so, "
                f"spell them alike. If not, add {options.typed('keep_label', '*')}."
            )
    return {name: alike[0] for alike in spellings.values() for name in alike[1:]}
