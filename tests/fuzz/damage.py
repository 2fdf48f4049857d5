"""Small random changes to values and files."""

import io
import json
import re
import zipfile
from contextlib import suppress

from safetensors.torch import load, save

WORDS = [
    "", " ", "0", "1", "-1", "2", "0.5", "1,5", "1e-300", "1e99", "1e999", "nan", "inf", "-0",
    "9" * 20, "9" * 400, "9" * 5000, "²", "٣", "1/0", "0/0", "5%", "200%", "true", "null", "none",
    "skip", "a", "a b", "a,b", "a=b", "a=1,a=2", "=", "+", "a+", ":", "a:b=1", "*", "[", "[]", "{}",
    "{0}", "{a", "[[1]]", "['a', 1]", '{"text": [1]}', "[/b]", "(", '"', "'", "\\", "\n", "\t", ",",
    ";", "|", "#", "\x1b[31m", "\u202e", "\ufeff", "\u0301", "ß", "İ", "字", "😀", "\udc80", "O",
    "B-", "I-ART", "text", "label", "test", "x" * 300, "x" * 20_000, "[" * 3000, '"' * 3001,
]  # fmt: skip
VALUES = [
    None, True, False, 0, 1, -1, 2, 7, 2**31, 2**64, 10**400, -(10**30), 0.5, 1e-300, 1e308,
    float("nan"), float("inf"), "\0", [], {}, [[]], [None], [0], [1, "a"], [[0, 1, "a"]], [{}],
    {"a": 1}, {"text": None}, {"name": "mcp"},
]  # fmt: skip
_TOKEN = re.compile(rb"[\w.-]+")


def any_value(rng):
    return rng.choice(rng.choice((WORDS, VALUES)))


def changed_value(value, rng):
    """A copy in which one part, at any depth, is replaced, repeated, renamed or left out."""
    if not (value and isinstance(value, list | dict)) or rng.random() < 0.1:
        return any_value(rng)
    pairs = list(value.items() if isinstance(value, dict) else enumerate(value))
    key, part = pairs[at := rng.randrange(len(pairs))]
    others = [], [(rng.choice(WORDS), part)], [(key, part), (rng.choice(WORDS), part)]
    pairs[at : at + 1] = (
        rng.choice(others) if rng.random() < 0.12 else [(key, changed_value(part, rng))]
    )
    return dict(pairs) if isinstance(value, dict) else [part for _, part in pairs]


def changed_bytes(data, rng):
    for _ in range(rng.choice((1, 1, 2, 5))):
        start = rng.randrange(len(data) + 1)
        end = start + rng.choice((0, 1, 1, 4, 30, len(data)))
        if rng.random() < 0.5 and (token := _TOKEN.search(data, start)):
            start, end = token.span()
        word = rng.choice(WORDS).encode(errors="surrogateescape")
        noise = rng.randbytes(min(end - start, 30))
        middle = rng.choice((b"", word, word, noise, noise, data[start:end] * 3))
        data = data[:start] + middle + data[end:]
    return data


def changed_file(data, rng):
    """Mostly still a file of its format, so that the damage gets past the first check."""
    if rng.random() < 0.2:
        return changed_bytes(data, rng)
    if data.startswith(b"PK"):
        return _changed_member(data, rng)
    if data[8:10] == b'{"' and data[7] == 0:
        return _changed_tensors(load(data), rng)
    with suppress(ValueError, RecursionError):
        return json.dumps(changed_value(json.loads(data), rng)).encode()
    with suppress(ValueError, RecursionError, IndexError):
        lines = data.splitlines()
        at = rng.choice(range(len(lines)))
        lines[at] = json.dumps(changed_value(json.loads(lines[at]), rng)).encode()
        return b"\n".join([*lines, b""])
    return changed_bytes(data, rng)


def _changed_member(data, rng):
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(out := io.BytesIO(), "w") as new:
        names = old.namelist()
        chosen = rng.choice(names + 8 * [name for name in names if "sheet1" in name])
        for name in names:
            if name != chosen:
                new.writestr(name, old.read(name))
            elif rng.random() < 0.9:
                new.writestr(name, changed_bytes(old.read(name), rng))
    return out.getvalue()


def _changed_tensors(tensors, rng):
    name = rng.choice(sorted(tensors))
    if "position" in tensors and rng.random() < 0.6:
        position = changed_file(tensors["position"].numpy().tobytes(), rng)
        tensors["position"] = tensors["position"].new_tensor(list(position))
    elif (tensor := tensors.pop(name)).numel() and rng.random() < 0.7:
        tensors[name] = rng.choice((tensor.flatten()[1:], tensor[None], tensor.bool())).clone()
    return save(tensors)
