"""Label files in the shapes that labelling tools, competitions and cameras write."""

import json

import openpyxl
import pytest

from graphprompt.data.labels import ImageIndex, LabelOptions, read_label_file
from graphprompt.runtime.errors import UserError

pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning", "default::pytest.PytestUnraisableExceptionWarning"
)

NAMES = ["1.jpg", "2.jpg", "7.jpg", "site/my cub (1).jpg"]
EXPECTED = {"7.jpg": "fox", "site/my cub (1).jpg": "roe deer"}
CUB = NAMES[-1]


@pytest.fixture
def read(tmp_path):
    def labels(content, names=NAMES, file="labels.csv", **options):
        if content is not None:
            (tmp_path / file).write_text(content)
        found = read_label_file(tmp_path / file, ImageIndex(names, "all"), LabelOptions(**options))
        return {name: label for name, label in zip(names, found.labels, strict=True) if label}

    return labels


def tasks(first, second, header="image,choice"):
    return f"id,annotator,{header}\n1,1,{first},fox\n2,1,{second},roe deer\n"


OBJECTS = [{"file_name": "7.jpg", "label": "fox"}, {"file_name": CUB, "label": ["roe deer"]}]
EXPORTS = {
    "uploads": tasks("/data/upload/3/4a0e61e1-7.jpg", "/data/upload/3/00ff00aa-my_cub_1.jpg"),
    "local files": tasks(
        "/data/local-files/?d=7.jpg", "/data/local-files/?d=site/my%20cub%20(1).jpg"
    ),
    "urls": tasks(
        "https://x.test/b/7.jpg?sig=a/b", "s3://b/site%2Fmy%20cub%20%281%29.jpg", "url,label"
    ),
    "percent": tasks("7.jpg", "my%20cub%20(1).jpg"),
    "renamed": tasks("7_jpg.rf.0a1b.jpg", "my_cub_1_jpg.rf.ffee.jpg"),
    "one-hot": f"filename, fox, roe deer, Unlabeled\n7.jpg, 1, 0, 0\n{CUB}, 0, 1, 0\n1, 0, 0, 1",
    "one-hot floats": f"image,fox,roe deer\n7,1.0,0.0\n{CUB},0.0,1.0\n1,0.0,0.0\n",
    "one-hot, a class tag": f"file,fox,tag,roe deer\n7.jpg,1,0,0\n{CUB},0,0,1\n",
    "one-hot, more columns": f",file,age,fox,roe deer\n5,7.jpg,3,1,\n6,{CUB},4,,1\n",
    "json lines": "\n".join(map(json.dumps, [*OBJECTS, {"file_name": "1.jpg", "label": None}])),
    "json list": json.dumps(OBJECTS, indent=2),
    "json mapping": json.dumps(EXPECTED),
    "spaces": f"7.jpg   fox\n{CUB} roe deer\n",
    "spaces, header": f"path label\n7.jpg fox\n{CUB} roe deer\n",
    "header below": f"7.jpg,fox\npath,label\n{CUB},roe deer\n",
    "two files joined": f"path,label\n7.jpg,fox\n\ufeffpath,label\n{CUB},roe deer\n",
    "note of two lines": f'path,label,note\n7.jpg,fox,"as in\n1.jpg"\n{CUB},roe deer,\n',
}


@pytest.mark.parametrize("form", EXPORTS)
def test_an_export_is_read_without_being_told(read, form):
    assert read(EXPORTS[form]) == EXPECTED


@pytest.mark.parametrize(
    "content",
    [
        "file,target,is_valid\n1.jpg,0,1\n2.jpg,1,0\n",
        "file,type,is_valid\n1.jpg,0,1\n2.jpg,1,1\n",
        "id,image_url,label\n1,https://x.test/a/medium.jpg,0\n2,https://x.test/b/medium.jpg,1\n",
        "1.jpg 0\n2.jpg 1\n",
        "file 0 1\n1.jpg 1 0\n2.jpg 0 1\n",
    ],
)
def test_numbers_can_be_labels_and_names(read, content):
    assert read(content) == {"1.jpg": "0", "2.jpg": "1"}


def test_two_one_hot_marks_leave_an_image_unlabelled(read):
    with pytest.warns(UserWarning, match="1.jpg: fox on line 4, roe deer on line 4"):
        assert read(f"file,fox,roe deer\n7.jpg,1,0\n{CUB},0,1\n1.jpg,1,1\n") == EXPECTED


@pytest.mark.parametrize("folder", ["RelativePath", "Camera"])
def test_a_folder_column_tells_namesakes_apart(read, folder):
    content = f"File,{folder},Species\n1.jpg,A\\x,fox\n1.jpg,B,deer\n"
    assert read(content, ["A/x/1.jpg", "B/1.jpg"]) == {"A/x/1.jpg": "fox", "B/1.jpg": "deer"}


def test_rows_of_an_absent_folder_stay_out(read):
    with pytest.warns(UserWarning, match="line 3: B/2.jpg"):
        found = read(
            "file,folder,label\n1.jpg,A,fox\n2.jpg,B,deer\n1.jpg,A,fox", ["A/1.jpg", "A/2.jpg"]
        )
    assert found == {"A/1.jpg": "fox"}


@pytest.mark.parametrize(("file", "folder"), [("labels.csv", "train"), ("test_ids.csv", "test")])
def test_ids_go_to_the_split_that_the_file_is_for(read, file, folder):
    with pytest.warns(UserWarning, match=f"1 is {folder}/1.png"):
        found = read("id,label\n1,fox\n", ["test/1.png", "train/1.png"], file)
    assert found == {f"{folder}/1.png": "fox"}


def test_the_user_can_name_or_number_the_columns(read):
    content = f"Survey\nid,Bild,label,Art\n1,7.jpg,x,fox\n2,{CUB},y,roe deer\n"
    assert read(content, label_column="art") == read(content, label_column="4") == EXPECTED
    assert read(content, path_column="id") == {"1.jpg": "x", "2.jpg": "y"}
    with pytest.raises(UserError, match=r"(?s)no column 'Sorte'.*Art: 'roe deer'"):
        read(content, label_column="Sorte")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (tasks("other.jpg", "another.jpg"), r"image names none.* id may fit.* --path-column NAME"),
        (
            "file,status,kind\n7.jpg,ok,fox\n",
            r"(?s)--label-column NAME.*status: 'ok'\n  kind: 'fox'",
        ),
        ("file,kind,blurry,dark\n7.jpg,fox,0,1\n1.jpg,deer,0,0\n", "--label-column NAME"),
        ("7.jpg 3 10 20\n1.jpg 4 11 21\n", "--label-column NAME"),
        ('image,label\n7.jpg,"[{""x"": 1}]"\n', "regions or several labels"),
        ('{"images": [], "annotations": []}', "COCO.* read from CSV"),
        ('[{"data": {}, "annotations": []}]', "Label Studio.* read from CSV"),
        ('<?xml version="1.0"?>\n<annotations>', "CVAT.* read from CSV"),
        ('{"file": "7.jpg"}\n{"file": ', "not valid JSON.* line 2"),
    ],
)
def test_what_is_ambiguous_or_another_format_is_refused_with_the_cause(read, content, message):
    with pytest.raises(UserError, match=message):
        read(content)


def test_a_workbook_is_read_from_the_worksheet_that_names_the_images(read, tmp_path):
    book = openpyxl.Workbook()
    for row in [("name", "class"), ("fox", "mammal")]:
        book.active.append(row)
    sheet = book.create_sheet("Photos")
    for row in [("Survey",), (), ("id", "label"), (7, "007"), (1, 3), (2, None)]:
        sheet.append(row)
    book.save(tmp_path / "labels.xlsx")
    assert read(None, file="labels.xlsx") == {"7.jpg": "007", "1.jpg": "3"}
