"""Which row of a table is its header, and which columns hold the paths and the labels."""

import collections
import re
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

from graphprompt.data.files import IMAGE_SUFFIXES
from graphprompt.data.labels import one_hot
from graphprompt.data.labels.formats import SUPPORTED, Record
from graphprompt.data.labels.names import ImageIndex
from graphprompt.data.labels.options import LabelOptions
from graphprompt.runtime.errors import UserError
from graphprompt.runtime.tables import unescape_cell

# Compared without case, spaces and punctuation. The earlier name is preferred.
_PATH_HEADERS = (
    *("path", "filepath", "imagepath", "imgpath", "relativepath", "filename", "file", "fname"),
    *("imagefile", "imagefilename", "imagename", "image", "img", "photo", "picture", "imageid"),
    *("paths", "files", "filenames", "images", "name", "id"),
)
_LABEL_HEADERS = (
    *("label", "labels", "labelname", "classname", "class", "classlabel", "categoryname"),
    *("category", "species", "breed", "tag", "target", "type", "classid", "labelid", "categoryid"),
    *("choice", "annotationsresultvaluechoices", "objectannotationcategory"),
)
_FOLDER_HEADERS = ("relativepath", "folder", "subfolder", "directory", "dir", "path")
_ALSO_CLASS_NAMES = ("tag", "type", "species", "breed")
_SAMPLE_ROWS = 2000


class MissingColumn(UserError):
    """A column that the user named is not in the file."""


def cell(cells: Sequence[str], column: int) -> str:
    return unescape_cell(cells[column]) if column < len(cells) else ""


def find_header(records: Iterable[Record], options: LabelOptions) -> int | None:
    """Returns the position of the first row that names a path column and a label column.

    If the user has named columns, it is the first row with those names.
    """
    given = filter(None, (options.path_column, options.label_column))
    named = [{_key(name), _key(name.split(",")[0])} for name in given]
    wanted = [keys for keys in named if not min(keys).isdecimal()]
    wanted = wanted or [{*_PATH_HEADERS}, {*_LABEL_HEADERS}]
    for position, (_, cells) in enumerate(records):
        keys = {*map(_key, cells)}
        if all(keys & names for names in wanted):
            return position
    return None


def count_matches(records: Sequence[Record], images: ImageIndex) -> collections.Counter[int]:
    """Counts by column the cells that name an image, in a sample of rows if that finds any.

    A name with a suffix counts double, as a row number may look like one without.
    """
    matches: collections.Counter[int] = collections.Counter()
    for rows in (sample := _sample(records), records if len(records) > len(sample) else ()):
        for _, cells in rows:
            for column in range(len(cells) if len(cells) > 1 else 0):
                if images.find(cell(cells, column)).images:
                    matches[column] += 1 + ("." in cells[column])
        if matches:
            break
    return matches


class Columns:
    """The header, the data rows and the columns of one table.

    Attributes:
        header: the header's cells; empty if there is none.
        is_header_certain: whether it names a column that is used, which a title would not.
        records: the data rows, also those that sorting has put above the header.
        path, folders: the column that names the image, and those that name its folders.
        labels: the column of labels, or the one-hot columns.
        given, check: the further columns of assignments.csv, if this is that sheet.
    """

    def __init__(
        self, file: Path, records: list[Record], images: ImageIndex, options: LabelOptions
    ) -> None:
        self._file, self._images, self._options = file, images, options
        position = find_header(records, options)
        self.header = [] if position is None else records[position][1]
        self.records = [record for record in records if record[1] != self.header]
        given, check = self.named("given"), self.named("check")
        self.given = given[0] if given and check else None
        self.check = check[0] if given and check else None
        self.folders: list[int] = []
        if options.path_column:
            *self.folders, self.path = self._chosen(options.path_column)
        else:
            self.path = self._path_column()
        if position is None:
            first = next((at for at, row in enumerate(records) if self._is_data(row[1])), 0)
            above, self.records = [cells for _, cells in records[:first]], records[first:]
            self.header = max(above, key=_header_likeness, default=[])
        else:
            titles = {line for line, cells in records[:position] if not self._is_data(cells)}
            self.records = [record for record in self.records if record[0] not in titles]
        self.labels = self._label_columns()
        self.is_header_certain = position is not None or bool(self.named(*_LABEL_HEADERS))
        if self.check is None and not self.folders:
            self.folders = self._folder_column()

    def named(self, *names: str) -> list[int]:
        """Returns the columns with these headers, in the order of `names`."""
        keys = [_key(name) for name in self.header]
        return [at for name in names for at, key in enumerate(keys) if key == name]

    def name(self, column: int) -> str:
        return cell(self.header, column).strip() or str(column + 1)

    def path_of(self, cells: Sequence[str], folders: Sequence[int]) -> str:
        name = cell(cells, self.path)
        above = [text for at in folders if (text := cell(cells, at)).strip()]
        return "/".join([*above, name]) if name.strip() else name

    def listing(self) -> str:
        """Lists the columns, each with a value, for a message."""
        width = max((len(cells) for _, cells in self.records[:100]), default=len(self.header))
        middle = len(self.records) // 2
        values = (
            next(iter(self._values(at, self.records[middle:][:100])), "") for at in range(width)
        )
        lines = [f"\n  {self.name(at)}: {value[:60]!r}" for at, value in enumerate(values)]
        return "Its columns, each with an example:" + "".join(lines[:60])

    def _unclear(self, what: str, why: str = "", hint: str = "") -> UserError:
        flag = self._options.typed(f"{what}_column", "NAME")
        return UserError(
            f"Cannot tell which column of {self._file} holds the {what}s{why}. "
            f"Choose it with {flag}{hint}. {self.listing()}"
        )

    def _chosen(self, names: str) -> list[int]:
        """Returns the column that the user named, or the several that commas separate."""
        exact = [at for at, found in enumerate(self.header) if found.strip() == names]
        if not exact and "," in names:
            return [at for name in names.split(",") for at in self._chosen(name.strip())]
        if columns := exact or self.named(_key(names)):
            return columns[:1]
        if names.isdecimal() and any(0 < int(names) <= len(cells) for _, cells in self.records):
            return [int(names) - 1]
        if not self.header and self.records:
            self.header = max((cells for _, cells in self.records[:30]), key=_header_likeness)
        raise MissingColumn(f"{self._file} has no column {names!r}. {self.listing()}")

    def _values(self, column: int, records: Sequence[Record] | None = None) -> list[str]:
        rows = self.records if records is None else records
        return [value for _, cells in rows if (value := cell(cells, column).strip())]

    def _is_data(self, cells: list[str]) -> bool:
        name = cell(cells, self.path)
        return bool(self._images.find(name).images) or _is_file_name(name)

    def _path_column(self) -> int:
        named = self.named(*_PATH_HEADERS)
        if named and self.check is not None:
            return named[0]
        matches, sample = count_matches(self.records, self._images), _sample(self.records)
        if not (candidates := named or [*matches]):
            raise UserError(
                f"Found no row in {self._file} with a label and one of the images, such as "
                f"{self._images.names[0]}. {SUPPORTED} Give a header, such as `path,label`."
            )
        best = max(candidates, key=matches.__getitem__)
        if matches[best] and not all(value.isdecimal() for value in self._values(best, sample)[1:]):
            return best
        # Numbers may be a tool's own ids, which match 1.jpg by chance. Names outrank them.
        width = max((len(cells) for _, cells in sample), default=0)
        others = {*range(width)} - {best, *self.named(*_LABEL_HEADERS)}
        texts = {at: self._values(at, sample) for at in sorted(others)}
        texts = {at: values for at, values in texts.items() if 2 * len(values) > len(sample)}
        files = [at for at, values in texts.items() if any(map(_is_file_name, values))]
        stems = [
            at
            for at, values in texts.items()
            if 2 * matches[at] > matches[best] and not all(map(str.isdecimal, values[1:] or values))
        ]
        if matches[by_name := max([*files, *stems], key=matches.__getitem__, default=best)]:
            return by_name
        for at in files if matches[best] else ():
            if at in named or texts[at][-1].startswith("/data/"):  # as Label Studio's paths do
                unmatched, numbers = self.name(at), self.name(best)
                why = f": {unmatched} names none of the images, and {numbers} may fit by chance"
                raise self._unclear("path", why)
        return best

    def _label_columns(self) -> list[int]:
        if self._options.label_column:
            return self._chosen(self._options.label_column)
        named = [at for at in self.named(*_LABEL_HEADERS) if at != self.path]
        if named and self.check is not None:
            return named[:1]
        width = max((len(cells) for _, cells in self.records), default=0)
        filled = [
            at for at in range(width) if at not in (self.path, *self.folders) and self._values(at)
        ]
        bits = {
            at: [cell(cells, at) for _, cells in self.records]
            for at in filled
            if cell(self.header, at).strip()
            and all(one_hot.is_bit(cell(cells, at)) for _, cells in self.records)
        }
        label, has_others = named[0] if named else None, len(bits) < len(filled)
        flags = {at for at in bits if self.name(at).startswith("is_")}  # such as is_valid
        bits = {at: cells for at, cells in bits.items() if at not in flags} or bits
        may_be_class = label in self.named(*_ALSO_CLASS_NAMES)
        if one_hot.are_classes(bits, has_others, label, may_be_class):
            return list(bits)
        if may_be_class and label in bits and len(bits) > 1:
            warnings.warn(
                f"The labels are the cells of the column {self.name(named[0])} in {self._file}. If "
                "the columns are one-hot, name them with "
                f"{self._options.typed('label_column', ','.join(map(self.name, bits)))}.",
                stacklevel=2,
            )
        if len(named) > 1 and len(self.named("label")) != 1:
            warnings.warn(
                f"{self._file} has the columns {', '.join(map(self.name, named))}, and the labels "
                "were taken from the first of these. Choose with "
                f"{self._options.typed('label_column', 'NAME')}.",
                stacklevel=2,
            )
        if not named and (len(filled) != 1 or all(map(_is_file_name, self._values(filled[0])))):
            hint = ", or one-hot columns with NAME,NAME" * (len(bits) > 1)
            raise self._unclear("label", hint=hint)
        return named[:1] or filled

    def _folder_column(self) -> list[int]:
        """Returns a folder column that fits the images, or any that tells namesakes apart."""
        sample, here = _sample(self.records), ("", self._images.root_name)

        def identified(folders: list[int], anywhere: bool = False) -> int:
            found = (self._images.find(self.path_of(cells, folders)) for _, cells in sample)
            return len(
                {m.images[0] for m in found if len(m.images) == 1 and (anywhere or m.above in here)}
            )

        others = [at for at in range(len(self.header)) if at not in (self.path, *self.labels)]
        for column in self.named(*_FOLDER_HEADERS):
            if column in others and identified([column]):
                return [column]
        if any(len(self._images.find(cell(cells, self.path)).images) > 1 for _, cells in sample):
            alone = identified([], True)
            return next(([at] for at in others if identified([at], True) > alone), [])
        return []


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower()) or name.strip()


def _is_file_name(text: str) -> bool:
    return any(part.strip().lower().endswith(IMAGE_SUFFIXES) for part in text.split("?"))


def _header_likeness(cells: list[str]) -> tuple[bool, int]:
    return any(_key(name) in _LABEL_HEADERS for name in cells), sum(map(bool, cells))


def _sample(records: Sequence[Record]) -> Sequence[Record]:
    return records[:: len(records) // _SAMPLE_ROWS + 1]
