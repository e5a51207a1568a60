import numpy as np
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from graphprompt.data.labels import (
    ImageIndex,
    LabelOptions,
    clean_label,
    formats,
    read_label_file,
    sequence_labels,
)
from graphprompt.data.labels.sheet import assignments_csv
from graphprompt.runtime.errors import UserError
from graphprompt.runtime.tables import printable

# pytest's own UserWarning may be about an earlier test, whose damaged checkpoint Orbax gave up on.
pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning", "default::pytest.PytestUnraisableExceptionWarning"
)

STAMPS = [f"{image}-0-0123abcd" for image in range(5)]
NAMES = ["a/1.jpg", "a/café.jpg", "b/2.jpg", "b/3.jpg", "b/same.jpg", "c/same.jpg", "top.jpg"]
ROWS = "a/1.jpg,007\na/café.jpg,crème\nb/2.jpg,owl\nb/3.jpg,\n"
TIDY = "path,label\n" + ROWS
EXPECTED = {"a/1.jpg": "007", "a/café.jpg": "crème", "b/2.jpg": "owl"}
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
WESTERN = ["a", "é", "ß", "ÉÈ", "café", "l’été", "Möwe", "ñandú", "œuf", "€5", "Šárka", "½"]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    file = tmp_path_factory.mktemp("labels") / "labels.csv"

    def labels(content, names=NAMES, **options):
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        found = read_label_file(file, ImageIndex(names, "photos"), LabelOptions(**options))
        return {name: label for name, label in zip(names, found.labels, strict=True) if label}

    return labels


UNTIDY = {
    "tidy": TIDY,
    "semicolons": TIDY.replace(",", ";"),
    "tabs": TIDY.replace(",", "\t"),
    "separator line": "sep=;\n" + TIDY.replace(",", ";"),
    "bom": TIDY.encode("utf-8-sig"),
    "utf-16": TIDY.encode("utf-16"),
    "utf-16 without bom": TIDY.encode("utf-16-be"),
    "crlf": TIDY.replace("\n", "\r\n"),
    "cr": TIDY.replace("\n", "\r"),
    "title and empty rows": "Survey, May 2024\n\n,\n" + TIDY.replace("\n", "\n,\n"),
    "other header": " File Name ,CLASS\n" + ROWS,
    "foreign header": "Bild;Art\n" + ROWS.replace(",", ";"),
    "no header": ROWS,
    "no header, title": "My birds\n" + ROWS,
    "no header, label first": "007,a/1.jpg\ncrème,a/café.jpg\nowl,b/2.jpg\n",
    "more columns": "id,label,name\n1,007,1.jpg\n2,crème,café.jpg\n3,owl,2.jpg\n",
    "backslashes": TIDY.replace("/", "\\"),
    "absolute": TIDY.replace("a/", "C:\\Users\\me\\Photos\\a\\").replace("b/", "/home/photos/b/"),
    "another machine": TIDY.replace("a/", "/old/a/").replace("b/", "/old/b/"),
    "bare names": TIDY.replace("a/", "").replace("b/", "./"),
    "no suffix": TIDY.replace(".jpg", ""),
    "upper case": TIDY.replace(".jpg", ".JPG"),
    "decomposed accents": TIDY.replace("é", "e\u0301").replace("è", "e\u0300"),
    "spaces": TIDY.replace(",", " ,\u00a0").replace("\n", " \n "),
    "quotes": TIDY.replace("007", ' "007"'),
    "windows-1252": TIDY.encode("cp1252"),
    "mixed line ends": TIDY.replace("\n", "\r\n", 2),
    "tabs, and commas in a note": "path\tlabel\tnote\n"
    + ROWS.replace(",", "\t").replace("\n", "\ta, b, c, d\n"),
    "repeated row": TIDY + "1.jpg,007\n2.jpg,\n",
}


@pytest.mark.parametrize("form", UNTIDY)
def test_an_untidy_file_reads_as_the_tidy_one(read, form):
    assert read(UNTIDY[form]) == EXPECTED


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        (TIDY + "gone.jpg,x\n", r"no readable image.*\n  line 6: gone.jpg"),
        (TIDY + "elsewhere/top.jpg,x\n", "line 6: elsewhere/top.jpg"),
        (TIDY + "top.jpg,x\ntop.jpg,owl\n", "x on line 6, owl on line 7"),
    ],
)
def test_doubtful_rows_are_reported_and_the_rest_used(read, content, warning):
    with pytest.warns(UserWarning, match=warning):
        assert read(content) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "Found no row"),
        ("a/1.jpg\nb/2.jpg\n", "Found no row"),
        ("path,label\nx.jpg,cat\n", "No row .* such as a/1.jpg"),
        ("a/1.jpg,cat,big\n", "which column"),
        ('path,label\na/1.jpg,"big" cat\n', "Line: 2.* unterminated quote"),
        (TIDY + "same.jpg,x\n", "could be b/same.jpg or c/same.jpg"),
        ('path,label\na/1.jpg,"cat\nb/2.jpg,dog"\n', "Line 2 .* opens a quote"),
        ("path,label\na/1.jpg,cat, big\n", "Line 2 .* more cells"),
        ('path,label\na/1.jpg,"cat\nb/2.jpg,dog\n', "Line 2 .* opens a quote"),
        ("path,label,given,confidence\na/1.jpg,cat,no,1\n", "lost its `check` column"),
        ("path,label,given,check\na/1.jpg,cat,maybe,s1\n", "Use yes or no"),
        (b"PK\x03\x04rest", "Save the sheet as CSV"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + b"x" * 50, "not a text file"),
    ],
)
def test_a_file_that_cannot_be_understood_is_refused(read, content, message):
    with pytest.raises(UserError, match=message):
        read(content)


def test_a_huge_file_is_refused(read, monkeypatch):
    monkeypatch.setattr(formats, "MAX_BYTES", 10)
    with pytest.raises(UserError, match="larger than the limit"):
        read(TIDY)


@given(st.text(st.sampled_from("=+-@'\";,|\t\n é7")).map(clean_label).filter(bool))
def test_any_name_survives_assignments_csv(read, label):
    names = [f"{label}.jpg", "=2.jpg", printable("caf\udce9.jpg")]
    content = assignments_csv(names, [label] * 3, [True, False, True], STAMPS[:3], [1, 1, 1])
    assert b"\n=" not in content
    assert read(content, names) == {names[0]: label, names[2]: label}


@seed(0)
@settings(max_examples=40)
@given(st.permutations(TIDY.splitlines()), st.sampled_from(",;\t"), st.sampled_from(ENCODINGS[:5]))
def test_any_order_of_a_label_files_rows_reads_the_same(read, lines, separator, encoding):
    assert read("\n".join(lines).replace(",", separator).encode(encoding)) == EXPECTED


def test_only_given_and_changed_rows_of_assignments_count(read):
    labels = ["cat", "cat", "novel_01", "novel_01", "novel_02"]
    text = assignments_csv(
        NAMES[:5], labels, [True, False, False, False, False], STAMPS, [1] * 5
    ).decode()
    assert read(text) == {"a/1.jpg": "cat"}
    edited = text.replace("novel_01", "owl").replace("novel_02,no", "novel_02,yes")
    assert read(edited.replace("cat,yes", "cat,no") + "top.jpg,new\n") == {
        "b/2.jpg": "owl",
        "b/3.jpg": "owl",
        "b/same.jpg": "novel_02",
        "top.jpg": "new",
    }


def test_zeros_that_a_spreadsheet_drops_are_no_edit(read):
    text = assignments_csv(
        NAMES[:3], ["007", "007", "x"], [True, False, False], STAMPS[:3], [1] * 3
    ).decode()
    with pytest.warns(UserWarning, match="7 is read as 007"):
        assert read(text.replace(",007,", ",7,").replace(",x,", ",7,")) == {
            "a/1.jpg": "007",
            "b/2.jpg": "007",
        }
    assert read(text.replace(",007,no", ",7,no")) == {"a/1.jpg": "007", "a/café.jpg": "7"}


@pytest.mark.parametrize(
    ("label", "saved"),
    [("2024-01-05", "1/5/2024"), ("2024-01-05", "05.01.24"), ("1.10", "1.1"), ("true", "TRUE")],
)
def test_other_reformatting_is_no_edit(read, label, saved):
    text = assignments_csv(NAMES[:2], [label] * 2, [True, False], STAMPS[:2], [1] * 2).decode()
    with pytest.warns(UserWarning, match=f"is read as {label}"):
        assert read(text.replace(f",{label},", f",{saved},")) == {"a/1.jpg": label}


def test_labels_from_a_sequence():
    values = ["007", " a ", "", None, float("nan"), -1, 0, 2.0]
    assert sequence_labels(values, 8) == ["007", "a", None, None, None, None, "0", "2"]
    assert sequence_labels(np.array([3, -1]), 2) == ["3", None]
    assert sequence_labels(["a", type("NAType", (), {})()], 2) == ["a", None]  # as pandas.NA
    with pytest.raises(UserError, match="2 labels for 3 embeddings"):
        sequence_labels(["a", "b"], 3)


def test_a_column_of_labels_is_a_sequence():
    assert sequence_labels(np.array([[3], [-1]]), 2) == ["3", None]
    assert sequence_labels([["a"], [None]], 2) == ["a", None]
    with pytest.raises(UserError, match="one name or number, not 2"):
        sequence_labels(np.eye(2), 2)


@seed(0)
@settings(max_examples=300)
@given(st.data(), st.sampled_from(ENCODINGS), st.sampled_from(["\n", "\r\n"]), st.booleans())
def test_text_is_decoded_however_short(data, encoding, newline, is_ended):
    words = WESTERN if encoding == "cp1252" else [*WESTERN, "猫", "кошка", "🐈", "قطة"]
    labels = data.draw(st.lists(st.sampled_from(words), min_size=1, max_size=4))
    text = newline.join(f"{n}.jpg,{label}" for n, label in enumerate(labels)) + newline * is_ended
    assert formats.decode(text.encode(encoding)) == text
