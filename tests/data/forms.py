"""Records for each reader, and every form in which a table of records can be saved."""

import csv
import gzip
import io
import json
from functools import partial

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

from tests.data.samples import PAIRS, ROWS

TEXTS = [text for text, _ in ROWS[:8]]
MOODS, FLAGS, TAGS = ("negative", "positive"), ("spam", "scam", "abuse"), ("O", "B-ART", "I-ART")
RECORDS = {
    "classes": [{"text": text, "label": MOODS[int(label)]} for text, label in ROWS[:8]],
    "pairs": [dict(zip(("premise", "hypothesis", "label"), row, strict=True)) for row in PAIRS[:6]],
    "scores": [{"text": text, "score": i / 4} for i, text in enumerate(TEXTS)],
    "attacked": [{"text": x, "attacked": x.replace("e", "3"), "label": 1} for x in TEXTS],
    "flags": [{"text": x, "spam": i % 2, "scam": i // 4, "abuse": 0} for i, x in enumerate(TEXTS)],
    "sets": [{"text": text, "labels": list(FLAGS[: i % 4])} for i, text in enumerate(TEXTS)],
    "tags": [{"tokens": ["a", "fine", x], "tags": list(TAGS)} for x in ("film", "plot", "café")],
    "entities": [{"text": x, "entities": [{"start": 4, "end": 8, "label": "ART"}]} for x in TEXTS],
    "answers": [{"question": "What?", "context": x, "answers": [x.split()[1]]} for x in TEXTS],
    "passages": [
        {"query": f"Is it number {i}?", "positive": text, "negative": TEXTS[:i][-2:]}
        for i, text in enumerate(TEXTS)
    ],
    "questions": [
        {"question": f"Who is {i}?", "passages": TEXTS[i : i + 3], "answers": ["Ada", "Bo"]}
        for i in range(4)
    ],
    "images": [{"file": f"photos/red/{i}.png", "label": ("red", "blue")[i % 2]} for i in range(3)],
    "prompts": [{"prompt": text, "pattern": "Mo+n", "suffix": "now"} for text in TEXTS],
    "nodes": [
        {"id": f"n{i}", "label": MOODS[i % 2], "split": ("train", "val", "test")[i % 3], "a": i / 4}
        for i in range(9)
    ],
    "edges": [{"source": f"n{i}", "target": f"n{i + 1}"} for i in range(8)],
}


def _grid(records, spell=json.dumps):
    rows = [list(records[0]), *(record.values() for record in records)]
    return [[spell(x) if isinstance(x, list | dict) else x for x in row] for row in rows]


def _separated(records, encoding="utf-8", spell=json.dumps, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(_grid(records, spell))
    return text.getvalue().encode(encoding, "replace")


def _columns(records):
    return {name: [record.get(name) for record in records] for name in records[0]}


def _parquet(records):
    pq.write_table(pa.table(_columns(records)), saved := io.BytesIO())
    return saved.getvalue()


def _xlsx(records):
    book = openpyxl.Workbook()
    for row in _grid(records):
        book.active.append(row)
    for cell in (cell for row in book.active for cell in row if cell.data_type in "fe"):
        cell.data_type = "s"  # a text, though it looks like a formula
    book.save(saved := io.BytesIO())
    return saved.getvalue()


def _json(content):
    return json.dumps(content).encode()


# By the name of the file.
FORMS = {
    "commas.csv": _separated,
    "quoted.csv": partial(_separated, quoting=csv.QUOTE_ALL, encoding="utf-8-sig", spell=repr),
    "semicolons.csv": partial(_separated, delimiter=";", lineterminator="\n"),
    "bars.txt": partial(_separated, delimiter="|"),
    "tabs.tsv": partial(_separated, delimiter="\t", encoding="utf-16"),
    "packed.csv.gz": lambda records: gzip.compress(_separated(records), mtime=0),
    "lines.jsonl": lambda records: b"\n".join(map(_json, records)),
    "records.json": _json,
    "columns.json": lambda records: _json(_columns(records)),
    "splits.json": lambda records: _json({"train": records[:1], "test": records}),
    "pandas.json": lambda records: _json(
        {"columns": list(records[0]), "data": [list(record.values()) for record in records]}
    ),
    "rows.parquet": _parquet,
    "sheet.xlsx": _xlsx,
}
