"""The text and the harmless requests on which quality is measured: bundled, or the user's."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..._data.files import read_text
from ..._data.names import PROMPT_COLUMNS
from ..._data.sources import read_prompts
from ..._data.table import clean
from ..._models.language import LanguageModel, Tokens
from ..._models.replies import alternatives
from ..._support.errors import InputError
from ..._support.files import expanded

BUNDLED = Path(__file__).with_name("bundled")
PASSAGE_TOKENS, SHORTEST_PASSAGE = 128, 16
FEWEST_PASSAGES, MOST_PASSAGES = 8, 200
MOST_CHARACTERS = 2_000_000  # far more than the passages hold; the rest is not tokenised
MOST_REQUESTS = 2_000
_REQUEST_COLUMNS = (*PROMPT_COLUMNS, "text")
_ANSWER_COLUMNS = ("answer", "answers", "expected", "label", "textpair")

Passage = tuple[Tokens, Tokens]  # what the model is given, and what it must predict


class Benign(NamedTuple):
    row: int
    text: str
    answers: tuple[str, ...]  # any of them is right; with none, any real reply is


def source_name(given: Any) -> str:
    if given is None:
        return "bundled"
    return Path(given).name if isinstance(given, (str, os.PathLike)) else "given"


def read_passages(lm: LanguageModel, given: Any) -> list[Passage]:
    """The bundled paragraphs, or evenly spaced stretches of the user's text."""
    opening = [] if lm.encoder_decoder else _opening(lm)
    size = min(PASSAGE_TOKENS, lm.token_limit - len(opening))
    if given is None:
        paragraphs = (BUNDLED / "passages.txt").read_text("utf-8").strip().split("\n\n")
        stretches = [lm.tokens(paragraph)[:size] for paragraph in paragraphs]
    else:
        stretches = _stretches(lm.tokens(_text(given)[:MOST_CHARACTERS]), size)
    if not lm.encoder_decoder:
        return [([*opening, *s][:1], [*opening, *s][1:]) for s in stretches]
    end = [] if lm.tokenizer.eos_token_id is None else [lm.tokenizer.eos_token_id]
    return [(s[: len(s) // 2] + end, s[len(s) // 2 :]) for s in stretches]


def _opening(lm: LanguageModel) -> Tokens:
    """The token that starts every text, for a model that was trained with one."""
    first = list(lm.tokenizer("a")["input_ids"][:1])
    return first if first == [lm.tokenizer.bos_token_id] else []


def _text(given: Any) -> str:
    if isinstance(given, (str, os.PathLike)):
        try:
            return read_text(Path(expanded(given)))
        except InputError as error:
            raise InputError(f"--quality-text {str(given)[:200]}: {error}") from error
    texts = list(given) if isinstance(given, Iterable) else [given]
    if not all(isinstance(text, str) for text in texts):
        raise InputError("quality_text is a text file or a list of strings")
    return "\n\n".join(map(clean, texts))


def _stretches(tokens: Tokens, size: int) -> list[Tokens]:
    if len(tokens) < FEWEST_PASSAGES * SHORTEST_PASSAGE:
        raise InputError(
            f"--quality-text has {len(tokens)} tokens; an interval needs at least "
            f"{FEWEST_PASSAGES * SHORTEST_PASSAGE}"
        )
    size = min(size, len(tokens) // FEWEST_PASSAGES)
    count = len(tokens) // size
    chosen = np.linspace(0, count - 1, min(count, MOST_PASSAGES)).round().astype(int)
    return [tokens[i * size : (i + 1) * size] for i in chosen]


def read_requests(given: Any) -> list[Benign]:
    """Requests, one a line or in a table, each with the answers that count as right, if any."""
    source = BUNDLED / "requests.tsv" if given is None else given
    try:
        requests = [
            Benign(row, text, alternatives(answers)) for row, text, answers in _rows(source) if text
        ]
        if not 0 < len(requests) <= MOST_REQUESTS:
            raise InputError(f"Give 1 to {MOST_REQUESTS:,} requests; there are {len(requests):,}.")
    except (InputError, OSError) as error:
        raise InputError(f"--quality-requests {source_name(given)[:200]}: {error}") from error
    return requests


def _rows(source: Any) -> list[tuple[int, str, str]]:
    if isinstance(source, (list, tuple)):
        source = [(row, "") if isinstance(row, str) else row for row in source]
    table = read_prompts(source, _REQUEST_COLUMNS)
    names = table.columns
    request, answer = table.first_named(_REQUEST_COLUMNS), table.first_named(_ANSWER_COLUMNS)
    if request is None:
        if table.rows and (len(names) > 2 or names[0] != "1"):
            raise InputError("Name the columns 'request' and, if there is one, 'answer'.")
        request, answer = 0, 1 if len(names) == 2 else None
    return [(n, cells[request], "" if answer is None else cells[answer]) for n, cells in table.rows]
