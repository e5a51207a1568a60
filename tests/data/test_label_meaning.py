"""Label files that have one sensible reading, and those that have two and must be refused."""

import json
import re
import shlex

import pytest

from graphprompt import cli, load_config
from graphprompt.data.labels import ImageIndex, LabelOptions, read_label_file
from graphprompt.runtime.errors import UserError

pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning", "default::pytest.PytestUnraisableExceptionWarning"
)

NAMES = [f"IMG_{number:03}.jpg" for number in range(8)]
PETS = ["cat", "cat", "cat", "dog", "dog", "dog"]


@pytest.fixture
def read(tmp_path):
    """`read(columns)` writes the columns beside one of paths, and returns the first labels."""

    def labels(columns, names=NAMES, root="siteA", file="labels.csv", **options):
        count = len(next(iter(columns.values())))
        columns = {"path": names[:count], **columns}
        rows = [columns, *zip(*columns.values(), strict=True)]
        (file := tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        file.write_text("\n".join(",".join(f'"{cell}"' for cell in row) for row in rows))
        index = ImageIndex(names, (tmp_path / root).name)
        found = read_label_file(file, index, LabelOptions(**options), tmp_path / root)
        return found.labels[: count if names is NAMES else None]

    return labels


@pytest.mark.parametrize(
    "text", ["NA", "n/a", "#N/A", "#VALUE!", "nan", "NULL", "-1", "-1.0", "?", "-", "Unlabeled"]
)
def test_a_missing_value_is_no_label_unless_it_is_kept(read, text):
    assert read({"label": [*PETS, text]}) == [*PETS, None]
    assert read({"label": [*PETS, text]}, keep_label=(text,)) == [*PETS, text]


@pytest.mark.parametrize(
    "labels",
    [
        *(
            [*PETS, text]
            for text in ["unknown", "None", "Not sure", "TODO", "Na", "-999", "0", "cat?"]
        ),
        ["1", "1", "-1"],
        ["+", "+", "-"],
        ["EU", "EU", "AS", "NA"],
    ],
    ids=lambda labels: labels[-1],
)
def test_a_name_that_may_be_a_class_is_refused_until_the_user_says(read, labels):
    *rest, text = labels
    name = shlex.quote(text)
    typed = re.escape(name)
    with pytest.raises(UserError, match=f"--no-label {typed}.* --keep-label {typed}"):
        read({"label": labels}, label_column="label")
    assert read({"label": labels}, label_column="label", no_label=(text,)) == [*rest, None]
    assert read({"label": labels}, label_column="label", keep_label=(text,)) == labels


def test_spellings_of_a_word_are_one_class_and_letters_may_be_two(read):
    labels = ["Roe deer", "roe_deer", "roe_deer", "Möwe", "Mo\u0308we"]
    assert read({"label": labels}) == ["roe_deer"] * 3 + ["Möwe"] * 2
    with pytest.raises(UserError, match=r"a and A .* --keep-label '\*'"):
        read({"label": ["a", "a", "A"]})
    assert read({"label": ["a", "a", "A", "NA"]}, keep_label=("*",)) == ["a", "a", "A", None]
    with pytest.raises(UserError, match="letter_a and letter_A"):
        read({"label": ["letter_a", "letter_a", "letter_A"]})
    assert read({"label": ["1", "1", "1.0", "01"]}) == ["1", "1", "1", "01"]


@pytest.mark.parametrize("text", ["cat, garden", "night;cat", "cat|dog", "cat dog"])
def test_lists_of_keywords_are_refused(read, text):
    with pytest.raises(UserError, match=f"lists of keywords, such as '{re.escape(text)}'"):
        read({"label": [*PETS, text]})
    assert read({"label": [*PETS, text]}, keep_label=("*",)) == [*PETS, text]


@pytest.mark.parametrize(
    "labels",
    [["cat", "cat, day", "cat, night", "dog", "dog, day"], ["16 0", "7 1 2", "5", "5"]],
)
def test_lists_are_named_as_lists_however_few(read, labels):
    with pytest.raises(UserError, match="lists of keywords"):
        read({"Subject": labels})


def test_several_named_columns_are_counts_or_one_name(read):
    assert read({"fox": "210", "owl": "003"}, label_column="fox,owl") == ["fox", "fox", "owl"]
    assert read({"a": ["Felis"], "b": ["catus"]}, label_column="a,b") == ["Felis catus"]


@pytest.mark.parametrize("names", [["wild cat", "tench, Tinca"], ["felis;lynx", "felis;puma"]])
def test_names_of_several_words_are_no_lists(read, names):
    assert read({"label": [*PETS, *names]}) == [*PETS, *names]


def test_speciesnet_is_read_by_its_common_names(read):
    names = ["domestic cat", "domestic cat", "blank", "no cv result"]
    cells = [f"{'0' * 8}-0000-0000-0000-{'0' * 12};mammalia;;;;;{name}" for name in names]
    assert read({"prediction": cells}) == [*names[:3], None]


@pytest.mark.parametrize(
    ("header", "accept", "deny"),
    [
        ("answer", "accept", "reject"),
        ("answer", "accept", "ignore"),
        ("Confidence", "1", "0"),
        ("confidence", "0.9", "0.0"),
        ("review_status", "Approved", "Rejected"),
        ("status", "", "deleted"),
        ("DeleteFlag", "false", "true"),
        ("was_cancelled", "0", "1"),
        ("exclude", "", "x"),
        ("is_verified", "TRUE", "FALSE"),
    ],
)
def test_a_column_that_denies_a_row_is_honoured(read, header, accept, deny):
    columns = {"label": PETS, header: [accept, accept, deny] * 2}
    assert read(columns) == ["cat", "cat", None, "dog", "dog", None]
    assert read(columns, where=(f"{header}=*",)) == PETS


@pytest.mark.parametrize(
    ("header", "accept", "other"),
    [
        ("status", "validated", "predicted"),
        ("status", "approved", "later"),
        ("valid", "1", "0"),
        ("second opinion", "correct", "wrong"),
        ("QC", "pass", "fail"),
        ("needs_review", "no", "yes"),
        ("rejection_reason", "no", "blurred"),
    ],
)
def test_a_column_that_may_deny_a_row_is_refused(read, header, accept, other):
    columns = {"label": PETS, header: [accept, accept, other] * 2}
    typed = re.escape(shlex.quote(f"{header}={accept}"))
    with pytest.raises(UserError, match=f"'{other}'.* --where {typed}"):
        read(columns)
    assert read(columns, where=(f"{header}={accept}",)) == ["cat", "cat", None, "dog", "dog", None]


@pytest.mark.parametrize(
    ("header", "values"),
    [
        ("is_valid", ["1", "0"]),
        ("split", ["train", "valid"]),
        ("status", ["adult", "young"]),
        ("ruler_present", ["1", "0"]),
        ("flowers", ["present", "absent"]),
    ],
)
def test_other_columns_deny_nothing(read, header, values):
    assert read({"label": PETS, header: values * 3}) == PETS


def test_denying_another_class_is_no_conflict_and_denying_the_same_is(read):
    columns = {"path": NAMES[:3] * 2, "label": ["cat"] * 4 + ["dog"] * 2, "Confidence": "111000"}
    with pytest.warns(UserWarning, match=r"\(1\):\n  IMG_000.jpg: cat on line 2, denied on line 5"):
        assert read(columns)[:3] == [None, "cat", "cat"]


def test_a_file_of_several_labels_for_each_image_is_refused(read):
    with pytest.raises(UserError, match="Most images have several labels"):
        read({"path": NAMES[:3] * 2, "label": PETS})


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"type": ["train", "val"] * 3, "class_id": "000111"}, "type holds the parts of a split"),
        ({"label": "abcdef", "animal": PETS}, "label holds a different value in each row"),
        ({"category": ["animal"] * 6, "animal": PETS}, "category holds one value in all rows"),
        ({"target": ["0.25", "1.5"] * 3}, "measurements"),
        ({"tag": ["2024-05-01", "2024-05-02"] * 3}, "dates"),
        ({"type": ["image/jpeg", "image/png"] * 3}, "types of file"),
        ({"label": ["a_mask.png", "b_mask.png"] * 3}, "holds files"),
        ({"photographer": ["Ann", "Bob"] * 3}, "photographer is not named like classes"),
        ({"tumor_present": "010101", "hospital": "AAABBB"}, "holds the labels"),
        ({"label": [""] * 6, "animal": PETS}, "label holds nothing"),
        ({"class": ["Mammalia"] * 5 + ["Aves"], "species": PETS}, "class or species"),
        ({"label": PETS, "corrected_label": ["", "dog", *[""] * 4]}, "label or corrected_label"),
    ],
)
def test_a_header_is_not_believed_against_its_values(read, columns, cause):
    header, values = next(iter(columns.items()))
    with pytest.raises(UserError, match=f"(?s){cause}.* --label-column NAME.*'IMG_000.jpg', 'IMG"):
        read(columns)
    if any(values):
        assert read(columns, label_column=header) == list(values)
    else:
        with pytest.raises(UserError, match="gives no label"):
            read(columns, label_column=header)


@pytest.mark.parametrize(
    ("path", "root"),
    [
        ("img-1.png", "siteA"),
        ("IMG_001.png", "siteA"),
        ("#old/siteA/IMG_001.jpg", "siteA"),
        ("20240501-IMG_001.jpg", "siteA"),
        ("/data/siteB/IMG_001.jpg", "siteA"),
        ("s3://bucket/siteB/IMG_001.jpg", "siteA"),
        ("D:\\siteB\\images\\IMG_001.jpg", "siteA/images"),
    ],
)
def test_the_path_of_another_image_labels_nothing(read, path, root):
    with pytest.raises(UserError, match=f"(?s)No row .*line 2: {re.escape(path)}"):
        read({"path": [path], "label": ["cat"]}, root=root)
    with pytest.warns(UserWarning, match=f"line 3: {re.escape(path)}"):
        assert read({"path": [NAMES[0], path], "label": PETS[2:4]}, root=root) == ["cat", None]


def test_a_folder_that_exists_elsewhere_is_not_this_one(read, tmp_path):
    for name in ("images", "old/images"):
        (tmp_path / name).mkdir(parents=True)
    with pytest.raises(UserError, match="No row"):
        read({"path": [tmp_path / "old/images" / NAMES[0]], "label": ["cat"]}, root="images")


def test_a_renamed_folder_is_taken_on_the_users_word(read):
    columns = {"path": [f"/data/{site}/{NAMES[0]}" for site in ("B", "C")], "label": PETS[2:4]}
    with pytest.raises(UserError, match="add --path-prefix data/B"):
        read(columns)
    with pytest.warns(UserWarning, match="line 3"):
        assert read(columns, path_prefix="data/B") == ["cat", None]


def test_a_flat_copy_of_class_folders_is_taken_on_the_users_word(read):
    columns = {"path": [f"/set/{x}/{y}" for x, y in zip(PETS, NAMES, strict=False)], "label": PETS}
    with pytest.raises(UserError, match=r"add --path-prefix set\."):
        read(columns)
    assert read(columns, path_prefix="set") == PETS


def test_a_prefix_finds_names_at_any_depth_and_a_number_in_the_files_name_none(read):
    columns = {"path": "1", "label": ["cat"]}
    assert read(columns, ["1/001.png", "2/a/001.png"], path_prefix="2") == [None, "cat"]
    with pytest.raises(UserError, match="fit several images"):
        read(columns, ["1/001.png", "2/001.png"], file="labels (1).csv")


def test_a_column_of_sites_keeps_other_sites_rows_out(read):
    columns = {"path": NAMES[:2] * 2, "site": ["siteA"] * 2 + ["siteB"] * 2, "label": PETS[1:5]}
    with pytest.warns(UserWarning, match="line 4: siteB/"):
        assert read(columns) == ["cat", "cat", None, None]


def test_a_name_in_two_folders_needs_the_files_place_or_the_users_word(read):
    names, columns = ["test/1.png", "test/2.png", "train/1.png"], {"path": "1", "label": ["cat"]}
    with pytest.raises(UserError, match="add --path-prefix train"):
        read(columns, names)
    assert read(columns, names, path_prefix="train") == [None, None, "cat"]
    assert read(columns, names, file="siteA/test/metadata.csv") == ["cat", None, None]
    with pytest.warns(UserWarning, match="line 3: 2"):
        found = read({"path": "12", "label": PETS[2:4]}, names, file="train.csv")
    assert found == [None, None, "cat"]


@pytest.mark.parametrize("value", ["NA", "-1", "*", "not sure", "a=b,c", "null", "007"])
def test_the_option_that_a_message_gives_can_be_typed(value):
    (override,) = shlex.split(LabelOptions(in_config=True).typed("keep_label", value))
    assert load_config("gcr/digits", [override]).data.keep_label == (value,)


def test_the_command_stops_before_it_writes_anything(tmp_path, write_images, capsys):
    root, file, out = write_images(tmp_path / "all", *NAMES), tmp_path / "a.jsonl", tmp_path / "out"
    rows = zip(NAMES, [*PETS, "unknown"], strict=False)
    file.write_text("\n".join(json.dumps({"path": path, "label": label}) for path, label in rows))
    assert cli.main(["discover", str(root), "--labels", str(file), "--out", str(out)]) == 2
    assert "--no-label unknown" in capsys.readouterr().err
    assert not out.exists()
