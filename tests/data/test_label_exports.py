"""Label files in the shapes that labelling tools, competitions and cameras write."""

import json

import openpyxl
import pandas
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
    "json by column": json.dumps(
        {"file": {"0": "7.jpg", "1": CUB}, "label": {"0": "fox", "1": "roe deer"}}
    ),
    "json of lists": json.dumps({"file": list(EXPECTED), "label": list(EXPECTED.values())}),
    "json, wrapped": json.dumps({"version": 1, "data": OBJECTS}),
    "label studio json": json.dumps(
        [
            {
                "id": number,
                "data": {"image": f"/data/local-files/?d={name}"},
                "annotations": [{"id": number, "result": [{"value": {"choices": [label]}}]}],
            }
            for number, (name, label) in enumerate(EXPECTED.items(), 1)
        ]
    ),
    "json in a cell": f'image,choice\n7.jpg,"{{""choices"": [""fox""]}}"\n{CUB},roe deer\n',
    "ids beside stems": tasks("7", "my cub (1)", "Bild,label"),
    "named in a query": tasks("https://x.test/get?file=7.jpg&w=1", f"https://x.test/get?f={CUB}"),
    "raw files": "Filename,Keywords\n7.NEF,fox\nmy cub (1).cr3,roe deer\n",
    "ecotaxa": "object_id\tobject_annotation_category\tobject_annotation_status\n[t]\t[t]\t[t]\n"
    "7\tfox\tvalidated\nmy cub (1)\troe deer\tvalidated\n",
    "one-hot, other locale": f"Datei;fox;roe deer\n7.jpg;1,0;FALSCH\n{CUB};0,0;WAHR\n",
    "one-hot, missing values": f"file,fox,roe deer\n7.jpg,1,NA\n{CUB},NaN,1\n",
    "one-hot and a flag": f"file,fox,roe deer,is_valid\n7.jpg,1,0,True\n{CUB},0,1,False\n",
    "one-hot crosses": f"file,fox,roe deer\n7.jpg,x,\n{CUB},,X\n",
    "r, row numbers": f'"file" "species"\n"1" "7.jpg" "fox"\n"2" "{CUB}" "roe deer"\n',
    "yaml": f"7.jpg: fox\n{CUB}: roe deer\n",
    "coco": json.dumps(
        {
            "images": [{"id": at, "file_name": name} for at, name in enumerate(NAMES)],
            "categories": [{"id": 5, "name": "fox"}, {"id": 9, "name": "roe deer"}],
            "annotations": [{"image_id": x, "category_id": y} for x, y in [(2, 5), (3, 9), (3, 9)]],
        }
    ),
    "lists from pandas": f"file,labels\n7.jpg,['fox']\n{CUB},['roe deer']\n1.jpg,[]\n",
    "a long cell": f'file,label,note\n7.jpg,fox,"{"a, b " * 40_000}"\n{CUB},roe deer,\n',
    "a photo inline": "\n".join(
        json.dumps({"image": "data:image/jpeg;base64," + "Ab/9" * 300_000, **x}) for x in OBJECTS
    ),
    "names and their ids": f"file,label,class_name\n7.jpg,0,fox\n{CUB},1,roe deer\n",
    "a coarser class": f"file,label,category\n7.jpg,fox,wild\n{CUB},roe deer,wild\n",
    "json by class": json.dumps({label: [path] for path, label in EXPECTED.items()}),
    "json of rows": json.dumps({"labels": list(EXPECTED.items())}),
    "json in parts": json.dumps(
        {
            "train": [{"file": "7.jpg", "label": "fox"}] * 3,
            "val": [{"file": CUB, "label": "roe deer", "n": 1}] * 2,
        }
    ),
    "vertex": f"TRAINING,gs://b/all/7.jpg,fox\nTEST,gs://b/all/{CUB},roe deer\n",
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
        "file,species,is_valid\n1.jpg,0,1\n2.jpg,1,0\n",
        "id,image_url,label\n1,https://x.test/a/medium.jpg,0\n2,https://x.test/b/medium.jpg,1\n",
        "id,label,copy_of\n1,0,7.jpg\n2,1,\n",
        "1.jpg 0\n2.jpg 1\n",
        "# a comment\n1.jpg 0 train\n2.jpg 1 val\n",
        "file label site\n1.jpg 0 north\n2.jpg 1 south\n",
        "file 0 1\n1.jpg 1 0\n2.jpg 0 1\n",
    ],
)
def test_numbers_can_be_labels_and_names(read, content):
    assert read(content) == {"1.jpg": "0", "2.jpg": "1"}


@pytest.mark.parametrize(
    "content",
    [
        f"file,fox,roe deer\n7.jpg,1,0\n{CUB},0,1\n1.jpg,1,1\n",
        f'file,label\n7.jpg,fox\n{CUB},roe deer\n1.jpg,"[""fox"", ""roe deer""]"\n',
        f"file,label\n7.jpg,fox\n{CUB},roe deer\n1.jpg,['fox' 'roe deer']\n",
    ],
)
def test_two_labels_leave_an_image_unlabelled(read, content):
    with pytest.warns(UserWarning, match="1.jpg: fox on line 4, roe deer on line 4"):
        assert read(content) == EXPECTED


def test_a_binary_label_beside_flags_may_be_one_hot(read):
    content = "file,type,blurry,dark\n1.jpg,0,1,1\n2.jpg,1,0,1\n7.jpg,1,0,0\n"
    with pytest.raises(UserError, match="one-hot columns with type,blurry,dark"):
        read(content)
    assert read(content, label_column="type") == {"1.jpg": "0", "2.jpg": "1", "7.jpg": "1"}


def test_keys_within_json_cells_are_columns(read):
    row = '{0},"[{{""task"":0,""value"":""{2}""}}]","{{""9{0}"":{{""n"":5,""File"":""{1}""}}}}"\n'
    rows = (row.format(number, *pair) for number, pair in enumerate(EXPECTED.items(), 1))
    content = "classification_id,annotations,subject_data\n" + "".join(rows)
    with pytest.raises(UserError, match=r"annotations\.value: 'fox', 'roe deer'"):
        read(content)
    assert read(content, label_column="annotations.value") == EXPECTED


def test_several_columns_can_be_named(read):
    content = "site,camera,file,fox,deer,blurry\nA,1,x.jpg,1,0,1\nB,1,x.jpg,0,1,1\n"
    names = ["A/1/x.jpg", "A/2/x.jpg", "B/1/x.jpg"]
    found = read(content, names, path_column="site,camera,file", label_column="fox,deer")
    assert found == {"A/1/x.jpg": "fox", "B/1/x.jpg": "deer"}


@pytest.mark.parametrize("path", ["7", "7.0", '"""C:\\all\\007.jpg"""'])
def test_a_path_as_a_spreadsheet_or_windows_writes_it(read, path):
    assert read(f"id,label\n{path},fox\n", ["007.jpg", "070.jpg"]) == {"007.jpg": "fox"}


def test_one_row_with_another_suffix_is_another_image(read):
    with pytest.warns(UserWarning, match="no readable image.*\n.*1.png"):
        assert read(f"file,label\n7.jpg,fox\n{CUB},roe deer\n1.png,owl\n") == EXPECTED


@pytest.mark.parametrize("folder", ["RelativePath", "Camera"])
def test_a_folder_column_tells_namesakes_apart(read, folder):
    content = f"File,{folder},Species\n1.jpg,A\\x,fox\n1.jpg,B,deer\n"
    for text in (content, content.replace("jpg,", "jpg,D:\\cards\\")):
        assert read(text, ["A/x/1.jpg", "B/1.jpg"]) == {"A/x/1.jpg": "fox", "B/1.jpg": "deer"}


def test_rows_of_an_absent_folder_stay_out(read):
    with pytest.warns(UserWarning, match="line 3: B/2.jpg"):
        found = read(
            "file,folder,label\n1.jpg,A,fox\n2.jpg,B,deer\n1.jpg,A,fox", ["A/1.jpg", "A/2.jpg"]
        )
    assert found == {"A/1.jpg": "fox"}


@pytest.mark.parametrize(("file", "folder"), [("Training.csv", "train"), ("test_ids.csv", "test")])
def test_ids_go_to_the_split_that_the_file_is_named_after(read, file, folder):
    found = read("id,label\n1,fox\n", ["test/1.png", "train/1.png"], file)
    assert found == {f"{folder}/1.png": "fox"}


def test_the_user_can_name_or_number_the_columns(read):
    content = f"Survey\nid,Bild,label,Art\n1,7.jpg,x,fox\n2,{CUB},y,roe deer\n"
    assert read(content, label_column="art") == read(content, label_column="4") == EXPECTED
    assert read(content, path_column="id") == {"1.jpg": "x", "2.jpg": "y"}
    with pytest.raises(UserError, match=r"(?s)no column 'Sorte'.*Art: 'fox', 'roe deer'"):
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
        ('image,label\n7.jpg,"[{""x"": 1, ""y"": 2}]"\n', r"(?s)holds regions.*label\.x: '1'"),
        (tasks("/data/upload/1/x.jpg", "/data/upload/1/y.jpg", "ocr,label"), "ocr names none"),
        ("fox,deer\n1.jpg,2.jpg\n", "name different images.* --path-column NAME"),
        ('{"images": [], "annotations": []}', "COCO, but lacks 'categories'"),
        ('{"detection_categories": {}, "images": []}', "MegaDetector.* Export a CSV"),
        ('{"_via_settings": {}, "_via_img_metadata": {}}', "VIA. Export its annotations as CSV"),
        ('{"classes": ["fox"], "labels": {"7": 0}}', "FiftyOne"),
        ("observationID,mediaID,scientificName\na_1,a,Vulpes\n", "media.csv: join it on mediaID"),
        ("file,label,file,label\n1.jpg,fox,2.jpg,owl\n", "several are called label"),
        ("photo_id,kind\na,fox\n", "join it on photo_id"),
        ('{"a": ' * 100_000, "Cannot read|nested too deeply"),
        ('<?xml version="1.0"?>\n<annotations>', "CVAT.* COCO.* ImageNet"),
        ('// exported\n{"file": "7.jpg"}', "Malformed JSON"),
        ('{"file": "7.jpg"}\n{"file": ', "Malformed JSON.* unexpected end"),
    ],
    ids=lambda text: text[:40],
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


def workbook(file, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return book


def test_worksheets_under_one_header_are_all_read_and_others_refused(read, tmp_path):
    file, header = tmp_path / "labels.xlsx", ("file", "label")
    workbook(file, May=[header, ("7.jpg", "fox")], June=[header, (CUB, "roe deer")])
    assert read(None, file=file.name) == EXPECTED
    workbook(file, May=[header, ("7.jpg", "fox")], Cameras=[("file", "type"), (CUB, "trap")])
    with pytest.raises(UserError, match="worksheets May, Cameras"):
        read(None, file=file.name)


def test_a_hidden_worksheet_gives_no_labels(read, tmp_path):
    file, header = tmp_path / "labels.xlsx", ("file", "label")
    book = workbook(file, Mine=[header, ("7.jpg", "fox")], Guesses=[header, ("1.jpg", "owl")])
    book["Guesses"].sheet_state = "hidden"
    book.save(file)
    assert read(None, file=file.name) == {"7.jpg": "fox"}


def test_a_label_that_is_merged_down_covers_its_rows(read, tmp_path):
    book = workbook(file := tmp_path / "labels.xlsx", A=[("file", "label"), (1, "fox"), (2,), (7,)])
    book["A"].merge_cells("B2:B3")
    book.save(file)
    assert read(None, file=file.name) == {"1.jpg": "fox", "2.jpg": "fox"}


@pytest.mark.parametrize(
    ("stray", "place"),
    [
        ("Z1048576", "1,048,576 and column Z"),
        ("XFD5000", "5,000 and column XFD"),
    ],
)
def test_a_stray_cell_far_out_is_refused_with_its_place(read, tmp_path, stray, place):
    book = workbook(file := tmp_path / "labels.xlsx", A=[("file", "label"), ("7.jpg", "fox")])
    book["A"][stray] = "x"
    book.save(file)
    with pytest.raises(UserError, match=f"limit of 20,000,000 cells, as it reaches row {place}"):
        read(None, file=file.name)


def test_parquet_is_read_whatever_its_name(read, tmp_path):
    frame = pandas.DataFrame({"label": pandas.Categorical(["fox", "roe deer", None]), "t": 1})
    frame["image"] = [{"bytes": b"\xff\xd8", "path": name} for name in (*EXPECTED, "1.jpg")]
    frame.to_parquet(tmp_path / "labels [1]*.pq")
    assert read(None, file="labels [1]*.pq") == EXPECTED
