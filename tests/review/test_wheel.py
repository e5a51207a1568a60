"""An installed copy has the whole page."""

import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[2]


def test_the_wheel_ships_the_page_and_its_licences(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    static = ROOT / "graphprompt" / "review" / "static"
    page = {file.relative_to(ROOT).as_posix() for file in static.rglob("*") if file.is_file()}
    assert {"index.html", "htm-preact.js", "LICENSE-preact.txt"} <= {Path(p).name for p in page}
    with zipfile.ZipFile(wheel) as archive:
        assert page <= {*archive.namelist()}
