"""Compare what a run stores with what an earlier one stored, and name each difference's place."""

import base64
import csv
import io
import json
import math
from pathlib import Path

import numpy as np
from PIL import Image

# These depend on the machine or the release, so they only have to be there.
UNSTEADY = {"version", "seconds", "cpu_seconds", "seconds_in_model", "backends"}
PICTURE = "data:image/"


def read(path):
    path = Path(path)
    with path.open(encoding="utf-8", newline="") as file:
        if path.suffix == ".csv":
            return [[_cell(cell) for cell in row] for row in csv.reader(file)]
        return list(map(json.loads, file)) if path.suffix == ".jsonl" else json.load(file)


def unit_file(folder):
    """The file that an evaluation resumes from."""
    units = folder / "units.jsonl"
    return units if units.exists() else folder / "examples.jsonl"


def _cell(text):
    try:
        return float(text) if "." in text else text
    except ValueError:
        return text


def assert_same(old, new, place, *, may_grow=False, tolerance=1e-4):
    """With `may_grow`, the new one may have more keys."""
    found = list(_differences(old, new, str(place), may_grow, tolerance))
    assert not found, "\n".join([*found[:8], f"({len(found)} differences in all)"])


def _differences(old, new, place, may_grow, tolerance):
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old if may_grow else old | new:
            if key not in old or key not in new:
                yield f"{place}.{key} is {'gone' if key in old else 'new'}"
            elif key not in UNSTEADY:
                yield from _differences(old[key], new[key], f"{place}.{key}", may_grow, tolerance)
    elif isinstance(old, list) and isinstance(new, list):
        for index, pair in enumerate(zip(old, new, strict=False)):
            yield from _differences(*pair, f"{place}[{index}]", may_grow, tolerance)
        if len(old) != len(new):
            yield f"{place} had {len(old)} entries, and has {len(new)}"
    elif not _alike(old, new, tolerance):
        yield f"{place}\n  was {old!r:.600}\n  is  {new!r:.600}"


def _alike(old, new, tolerance):
    if type(old) is not type(new):
        return False
    if isinstance(old, float):
        both_nan = math.isnan(old) and math.isnan(new)
        return both_nan or math.isclose(old, new, rel_tol=tolerance, abs_tol=tolerance)
    if isinstance(old, str) and old.startswith(PICTURE) and new.startswith(PICTURE):
        before, after = _pixels(old), _pixels(new)
        # Rounding can turn the sign of a gradient near zero, and with it one pixel.
        return before.shape == after.shape and (abs(before - after) > 2).mean() <= 0.02
    return old == new


def _pixels(address):
    """The encoded bytes depend on the compression library."""
    content = base64.b64decode(address.partition(",")[2])
    return np.asarray(Image.open(io.BytesIO(content)).convert("RGB"), dtype=int)


def without_additions(name, old, new):
    """A file's content, less the keys, rows and columns that were added after 0.1.0."""
    if name == "examples.csv":
        kept = [i for i, column in enumerate(new[0]) if column in old[0]]
        return [[row[i] for i in kept] for row in new]
    if name == "examples.jsonl":
        return [_without(record, "further_attempts") for record in new]
    if name == "report.json":
        return _without(new, "recall") | {
            key: [row for row in new[key] if not row["attack"].endswith("/worst")]
            for key in ("results", "verdicts")
        }
    return new


def _without(content, key):
    return {name: value for name, value in content.items() if name != key}


def with_timings(report, source):
    """The content of a report.json, with the measured times of another."""
    timed = report | {
        "latency_ms": {
            name: source["latency_ms"].get(name, time) if time else time
            for name, time in report["latency_ms"].items()
        },
        "timing": report["timing"]
        | {key: source["timing"][key] for key in ("seconds", "seconds_in_model")},
    }
    if "quality" in report:
        speeds = {row["defence"]: row for row in source["quality"] if _is_speed(row)}
        timed["quality"] = [
            row | {key: speeds[row["defence"]][key] for key in ("value", "low", "high")}
            if _is_speed(row)
            else row
            for row in report["quality"]
        ]
    return timed


def _is_speed(row):
    return row["measure"] == "tokens_per_second"
