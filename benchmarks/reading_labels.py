"""CPU time and memory of reading a label file, as it grows tenfold.

Run `python -m benchmarks.reading_labels`. Each case runs in a process of its own.
"""

import csv
import json
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from graphprompt.data.labels import ImageIndex, read_label_file
from graphprompt.runtime.tables import markdown

CASES = {
    "csv": (10_000, 100_000, 1_000_000),
    "jsonl": (10_000, 100_000, 1_000_000),
    "inline": (10, 100),  # each row holds 1.2 MB of base64
}


def image_names(rows: int) -> list[str]:
    return [f"site{row % 50}/IMG_{row:07}.jpg" for row in range(rows)]


def write(file: Path, kind: str, rows: int) -> None:
    header = ["file", "label", "answer", "note"]
    note = "data:image/jpeg;base64," + "Ab/9" * 300_000 if kind == "inline" else "seen"
    with open(file, "w", newline="") as stream:
        writer = csv.writer(stream)
        if kind == "csv":
            writer.writerow(header)
        for row, name in enumerate(image_names(rows)):
            cells = [name, f"class_{row % 4}", "accept" if row % 9 else "reject", note]
            if kind == "csv":
                writer.writerow(cells)
            else:
                print(json.dumps(dict(zip(header, cells, strict=True))), file=stream)


def measure(file: Path, rows: int) -> tuple[float, float]:
    """Returns CPU seconds and the peak in MiB, without the libraries' imports."""
    write(first := file.with_name("first"), "csv", 10)
    read_label_file(first, ImageIndex(image_names(10)))
    names, start = image_names(rows), time.process_time()
    found = read_label_file(file, ImageIndex(names))
    assert sum(map(bool, found.labels)) == rows - len(range(0, rows, 9))
    return time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main() -> None:
    table, context = [], multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder:
        for kind, sizes in CASES.items():
            for rows in sizes:
                write(file := Path(folder, "labels"), kind, rows)
                with ProcessPoolExecutor(1, context) as pool:
                    seconds, peak = pool.submit(measure, file, rows).result()
                size = file.stat().st_size / 2**20
                table.append([kind, f"{rows:,}", f"{size:.1f}", f"{seconds:.2f}", f"{peak:,.0f}"])
    print(markdown(["File", "Rows", "MiB", "CPU s", "Peak MiB"], table))


if __name__ == "__main__":
    main()
