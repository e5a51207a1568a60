"""Folders as release 0.1 wrote them. Nothing here may change with the code."""

import csv
import hashlib
import io
import json
import zlib

import numpy as np


def check(path, label, given):
    text = f"{path.split('/')[-1]}/{label}"
    return f"{'g' if given else 's'}{zlib.crc32(text.encode()):08x}"


def sheet_of(rows):
    """`rows` has each path's label, and whether that is given."""
    writer = csv.writer(text := io.StringIO())
    writer.writerow(["path", "label", "given", "confidence", "check"])
    for path, (label, given) in rows.items():
        writer.writerow([path, label, "yes" if given else "no", 1.0, check(path, label, given)])
    return text.getvalue().encode()


def write_json(file, **value):
    file.write_text(json.dumps({"format_version": 1, **value}))


def write_discovery(folder, rows, given=None, **record):
    """Writes the sheet, its two cached copies, and a record with any further keys."""
    (folder / "cache").mkdir(parents=True, exist_ok=True)
    for name in ("assignments.csv", "cache/assignments-as-written.csv"):
        (folder / name).write_bytes(sheet := sheet_of(rows))
    clustered = {path: label for path, (label, _) in rows.items()}
    given = given or {path: label for path, (label, is_given) in rows.items() if is_given}
    write_json(folder / "cache/last-labels.json", clustered=clustered, uncorrected=given)
    record |= {"assignments": hashlib.sha256(sheet).hexdigest()[:16], "format_version": 1}
    write_json(folder / "discovery.json", **record)
    return folder


def stamps(root, names):
    """The keys of the cached embeddings."""
    files = ((name, (root / name).stat()) for name in names)
    texts = (ascii((name, file.st_size, file.st_mtime_ns)).encode() for name, file in files)
    return np.array([int.from_bytes(hashlib.sha256(x).digest()[:8]) for x in texts], np.uint64)
