"""An attacked text is shown with its disguises spelt out, and other texts as they are."""

import csv
import html
import re
import unicodedata
from random import Random

import pytest

import proattention as pa
from proattention._support.marks import mark_hidden
from proattention.attacks.text import Recipe
from proattention.attacks.text._disguises import homoglyph, invisible
from proattention.attacks.text._words import rewrite, words_of
from tests.evaluation import fakes

ORDINARY = [
    "caf\u00e9 cafe\u0301 Vie\u0323\u0302t",
    "\u0445\u043e\u0440\u043e\u0448\u043e \u03ba\u03b1\u03bb\u03cc",
    "\U0001f468\u200d\U0001f469\u200d\U0001f467 \u2764\ufe0f \u2764\ufe0f\u200d\U0001f525",
    "1\ufe0f\u20e3 \U0001f3f4\U000e0067\U000e0062\U000e0077\U000e006c\U000e0073\U000e007f",
    "\u0645\u06cc\u200c\u0631\u0648\u0645 \u0915\u094d\u200d\u0937\n\tx",
]


@pytest.mark.parametrize("text", ORDINARY)
def test_ordinary_text_stays_as_it_is_beside_an_edit(text):
    assert mark_hidden(text) == mark_hidden(text, text) == text
    shown = mark_hidden(f"g\u043eod {text} b\u200bad", f"good {text} bad")
    assert shown == f"g<\u043e:U+043E>od {text} b<U+200B>ad"


@pytest.mark.parametrize(
    ("text", "original", "shown"),
    [
        ("a\u202eb\x1b\bc\u200d\ufe0f", None, "a<U+202E>b<U+001B><U+0008>c<U+200D><U+FE0F>"),
        ("\u2764\ufe0f\ufe0f\U000e0041", None, "\u2764\ufe0f<U+FE0F><U+E0041>"),
        ("a" + "\u0301" * 4, None, "a\u0301\u0301\u0301<U+0301>"),
        ("ba\u0301d", "bad", "ba<U+0301>d"),
        ("\u0434a", "\u0434\u0430", "\u0434<a:U+0061>"),
        ("go\u05e1d", "good", "go<U+05E1>d"),
        ("\u0645\u200c\u06cc", "\u0645\u06cc", "\u0645<U+200C>\u06cc"),
        ("ca\u00e9f b4d", "caf\u00e9 bad", "ca\u00e9f b4d"),
        ("\uff41", "", "<\uff41:U+FF41>"),
        ("", "\u00e9", ""),
    ],
)
def test_marks(text, original, shown):
    assert mark_hidden(text, original) == shown


@pytest.mark.parametrize("edit", [invisible, homoglyph])
def test_nothing_that_an_attack_puts_in_goes_unmarked(edit):
    text = "A Lovely quick brown fox jumps over the WEIRD dog"
    for rng in map(Random, range(100)):
        swaps = [(word, rng.choice(edit(word, rng))) for word in words_of((text,))]
        shown = mark_hidden(*rewrite((text,), swaps), text)
        assert re.sub(r"<.:U\+\w+>", "", shown).isascii()
        assert not any(unicodedata.category(c)[0] in "CM" for c in shown)


def disguise(word, rng):
    return ["gr\u0435\u202eat"] * (word.text == "great")


def test_the_page_and_the_spreadsheet_mark_what_the_records_keep(tmp_path):
    rows = [("great slow \u0435\u0434\u0430 film", "positive")]
    options = {"tokenizer": fakes.tokenizer(), "penalty": "mcp"}
    attack = Recipe("disguise", [disguise])
    report = pa.evaluate(fakes.classifier(), rows, attack, out=tmp_path, progress=False, **options)
    marked = "gr<\u0435:U+0435><U+202E>at"
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert f"<mark>{html.escape(marked)}</mark> slow \u0435\u0434\u0430 film" in page
    with (tmp_path / "examples.csv").open(encoding="utf-8-sig") as file:
        assert next(csv.DictReader(file))["plain_fooled_text"].startswith(marked)
    assert "\u202e" in next(report.examples())["attempts"][0]["input"][0]
    assert marked in str(pa.explain(fakes.classifier(), rows[0][0], attacks=attack, **options))
