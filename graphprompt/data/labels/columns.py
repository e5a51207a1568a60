"""Which row of a table is its header, and which columns name the images."""

import collections
from collections.abc import Sequence
from pathlib import Path

from graphprompt.data.files import IMAGE_SUFFIXES
from graphprompt.data.labels.names import folded, key_of, path_parts
from graphprompt.data.labels.nested import Record
from graphprompt.data.labels.options import LabelOptions
from graphprompt.data.labels.paths import MAX_PATH, ImageIndex, without_url_syntax
from graphprompt.runtime.errors import UserError
from graphprompt.runtime.tables import unescape_cell

# Compared without case, spaces and punctuation. The earlier name is preferred.
PATH_HEADERS = (
    *("path", "filepath", "imagepath", "imgpath", "filename", "file", "fname", "imagefile"),
    *("imagefilename", "imagename", "image", "img", "photo", "picture", "imageid", "paths"),
    *("files", "filenames", "images", "relativepath", "name", "id"),
)
LABEL_HEADERS = (
    *("label", "labels", "labelname", "classname", "class", "classlabel", "categoryname"),
    *("category", "species", "breed", "tag", "target", "type", "classid", "labelid", "categoryid"),
    *("choice", "annotationsresultvaluechoices", "objectannotationcategory"),
)
_FOLDER_HEADERS = ("relativepath", "folder", "subfolder", "directory", "dir", "path")
_SAMPLE_ROWS = 2000


class MissingColumn(UserError):
    """The label file has no column with the name that the user gave."""


def cell(cells: Sequence[str], column: int) -> str:
    return unescape_cell(cells[column]) if column < len(cells) else ""


def is_file_name(text: str) -> bool:
    return without_url_syntax(text[:MAX_PATH]).lower().endswith(IMAGE_SUFFIXES)


class Columns:
    """The header and the data rows of one table.

    Attributes:
        header: The header's cells; empty if there is no header.
        records: The data rows, including any that sorting has put above the header.
        matches: For each column, how many different images it names in a sample of the rows.
        given, check: The positions of these columns if the file is an assignments.csv, else None.
    """

    def __init__(
        self, file: Path, records: list[Record], images: ImageIndex, options: LabelOptions
    ) -> None:
        self.file, self.images, self.options = file, images, options
        self.width = max((len(cells) for _, cells in records), default=0)
        self.matches = self._count(_sample(records)) or self._count(records[: 50 * _SAMPLE_ROWS])
        best = [at for at, _ in self.matches.most_common(1)]

        def is_data(cells: list[str]) -> bool:
            names = (cell(cells, at) for at in best or range(len(cells)))
            return any(is_file_name(name) or images.find(name).images for name in names)

        first = next((at for at, (_, cells) in enumerate(records) if is_data(cells)), 1)
        if (position := self._named_header(records)) is None:
            above = [cells for _, cells in records[:first]]
            self.header = max(reversed(above[:30]), key=_header_likeness, default=[])
            first = above.index(self.header) if above and first > 30 else first
        else:
            self.header, first = records[position][1], min(first, position)
        self.records = [record for record in records[first:] if record[1] != self.header]
        if self.header[-1:] == [""] and self._has_row_names():
            self.header = ["", *self.header[:-1]]
        self.is_understood = self.width > 1 and (position is not None or bool(best))
        given, check = self.named("given"), self.named("check")
        self.given = given[0] if given and check else None
        self.check = check[0] if given and check else None

    def named(self, *names: str) -> list[int]:
        """Returns the columns with these headers, in the order of `names`."""
        keys = [key_of(name) for name in self.header]
        return [at for name in names for at, key in enumerate(keys) if key == name]

    def name(self, column: int) -> str:
        return cell(self.header, column).strip() or str(column + 1)

    def values(self, column: int) -> list[str]:
        texts = [cells[column] if column < len(cells) else "" for _, cells in self.records]
        return [(unescape_cell(text) if "'" in text else text).strip() for text in texts]

    def chosen(self, names: str) -> list[int]:
        """Returns the column that the user named, or the several that commas separate."""
        exact = [at for at, found in enumerate(self.header) if found.strip() == names]
        if not exact and "," in names:
            return [at for name in names.split(",") for at in self.chosen(name.strip())]
        if len(columns := exact or self.named(key_of(names))) > 1:
            raise UserError(f"{self.file} has several columns {names!r}. Give a number, from 1.")
        if not columns and not (names.isdecimal() and 0 < int(names) <= self.width):
            raise MissingColumn(f"{self.file} has no column {names!r}. {self.listing()}")
        return columns or [int(names) - 1]

    def listing(self) -> str:
        """Lists the columns with their first values, for a message."""
        lines = []
        for at in range(min(self.width, 60)):
            values = dict.fromkeys(cell(cells, at).strip() for _, cells in self.records[:200])
            shown = [repr(value[:50]) for value in values if value][:3]
            lines.append(f"\n  {self.name(at)[:80]}: {', '.join(shown)}")
        return "Its columns, with their first values:" + "".join(lines)

    def unclear(self, what: str, why: str = "", hint: str = "") -> UserError:
        return UserError(
            f"Cannot tell which column of {self.file} holds the {what}s{why}. Choose it with "
            f"{self.options.typed(f'{what}_column', 'NAME')}{hint}. {self.listing()}"
        )

    def paths(self) -> list[int]:
        """Returns the columns that make up a path: any folder columns, then the file's column."""
        if self.options.path_column:
            chosen = self.chosen(self.options.path_column)
        else:
            chosen = [self._path_column()]
        return chosen if len(chosen) > 1 else [*self._folder_column(chosen[0]), *chosen]

    def _has_row_names(self) -> bool:
        """Whether each row starts with a row name that has no header cell, as R writes tables."""
        is_numbered = self.matches.keys() - {0} and "".join(self.values(0)).isdecimal()
        is_unnamed = is_numbered or key_of(self.header[0]) not in PATH_HEADERS
        return bool(is_unnamed and self.header[-2:-1] != [""] and all(self.values(self.width - 1)))

    def _count(self, records: Sequence[Record]) -> collections.Counter[int]:
        counts: collections.Counter[int] = collections.Counter()
        for at in range(self.width):
            names = {cell(cells, at) for _, cells in records}
            counts[at] = sum(bool(self.images.find(name).images) for name in names)
        return +counts

    def _named_header(self, records: Sequence[Record]) -> int | None:
        """Finds the first row with the column names that the user gave, or else the usual names."""
        given = filter(None, (self.options.path_column, self.options.label_column))
        wanted = [{key_of(x), key_of(x.split(",")[0])} for x in given if not x[0].isdecimal()]
        for position, (_, cells) in enumerate(records):
            if position < 30 or "label" in cells:  # sorting a sheet can move its header anywhere
                keys = {key_of(text[:200]) for text in cells}
                if all(keys.intersection(x) for x in wanted or (PATH_HEADERS, LABEL_HEADERS)):
                    return position
        return None

    def _path_column(self) -> int:
        """Finds the column that names the images.

        A column of file names is preferred to a column of numbers, which may be a tool's own ids
        and match 1.jpg by chance.
        """
        sample, named = _sample(self.records), self.named(*PATH_HEADERS)
        texts = [[cell(cells, at).strip() for _, cells in sample] for at in range(self.width)]
        most = max(self.matches.values(), default=0)
        rivals = [at for at, count in self.matches.items() if 2 * count > most]
        rivals = [at for at in rivals if at not in self.named(*LABEL_HEADERS)] or rivals
        files = [  # whether or not they match
            at
            for at, values in enumerate(texts)
            if 2 * len({x.rpartition("/")[2] for x in values if is_file_name(x)}) > len(sample)
        ]
        by_name = [at for at in rivals if not "".join(texts[at]).isdecimal()]
        if rivals and files and not by_name and not any(map(self.matches.get, files)):
            unmatched, numbers = self.name(files[0]), self.name(rivals[0])
            why = f": {unmatched} names none of the images, and {numbers} may fit by chance"
            raise self.unclear("path", why)
        rivals = by_name or [at for at in files if self.matches[at]] or rivals
        if not rivals:
            if not (candidates := [*files, *named]):
                raise self.no_rows()
            return candidates[0]  # matching explains why its rows fit no image
        found = {at: [self.images.find(name).images for name in texts[at]] for at in rivals}
        best = max(rivals, key=lambda at: sum(len(images) == 1 for images in found[at]))
        for at in rivals:
            pairs = zip(found[at], found[best], strict=True)
            if any(len(a) == len(b) == 1 and a != b for a, b in pairs):
                if not (usual := [at for at in named if at in rivals]):
                    why = f": {self.name(best)} and {self.name(at)} name different images"
                    raise self.unclear("path", why)
                return usual[0]
        if not by_name and named and best not in [*named, *files]:
            # `best` holds numbers such as counts or ages, which match 1.jpg by chance
            return named[0]
        return best

    def no_rows(self) -> UserError:
        ids = [self.name(at) for at in range(self.width) if key_of(self.name(at)).endswith("id")]
        join = f"If another table has the files' names, join it on {' or '.join(ids[:4])}. "
        if self.named("mediaid"):
            join = "Camtrap DP has the files' names in media.csv: join it on mediaID. "
        return UserError(
            f"Found no row in {self.file} with a label and one of the images, such as "
            f"{self.images.names[0]}. {join if ids else ''}{self.listing()}"
        )

    def _folder_column(self, path: int) -> list[int]:
        """Returns the column of folders that completes the file names, or an empty list.

        It is either a column with a usual header whose paths match images, or any column that tells
        images of the same name apart.
        """
        sample, find = _sample(self.records), self.images.find

        def identified(columns: list[int], is_anywhere: bool = False) -> set[int]:
            found = (find(path_of(cells, columns)) for _, cells in sample)
            fitting = (x for x in found if is_anywhere or self.images.is_own(x))
            return {match.images[0] for match in fitting if len(match.images) == 1}

        for at in self.named(*_FOLDER_HEADERS):
            if at != path and identified([at, path]):
                return [at]
        names, alone = list(filter(None, self.values(path))), identified([path], True)
        is_repeated = len({*names}) < len(names)  # as when other sites' rows have these names too
        if is_repeated or any(len(find(cell(cells, path)).images) > 1 for _, cells in sample):
            above = {name.rpartition("/")[0] for name in self.images.names}
            folders = {self.images.root_name, *(folded(x.rpartition("/")[2]) for x in above)}
            for at in sorted({*range(self.width)} - {path, *self.named(*LABEL_HEADERS)}):
                texts = {cell(cells, at) for _, cells in sample}
                if not any(folders.intersection(path_parts(folded(x))[-1:]) for x in texts):
                    continue
                is_own = is_repeated and identified([at, path]) >= alone > set()
                if (is_own and all(self.values(at))) or identified([at, path], True) > alone:
                    return [at]
        return []


def path_of(cells: Sequence[str], columns: Sequence[int]) -> str:
    if len(columns) == 1 or not cell(cells, columns[-1]).strip():
        return cell(cells, columns[-1])
    return "/".join(text for at in columns if (text := cell(cells, at)).strip())


def _header_likeness(cells: list[str]) -> tuple[bool, int]:
    return any(key_of(name) in LABEL_HEADERS for name in cells), sum(map(bool, cells))


def _sample(records: Sequence[Record]) -> Sequence[Record]:
    return records[:: len(records) // _SAMPLE_ROWS + 1]
