"""What each disguise may do to a word, and that it counts as one changed word."""

import re
import time
import unicodedata
from random import Random

import pytest

from proattention.attacks.text import Limits, _glyphs
from proattention.attacks.text._disguises import abuse, homoglyph, invisible, leet, spacing
from proattention.attacks.text._glyphs import skeleton
from proattention.attacks.text._words import changes_between, rewrite, words_of
from tests.evaluation import fakes

KINDS = [invisible, homoglyph, leet, spacing, abuse]
TEXT = (
    "I saw a (Well-made), LOVELY and/or silly film... it's 100 min. of U.S. caf\u00e9 "
    "\u0445\u043e\u0440\u043e\u0448\u043e \u05e9\u05dc\u05d5\u05dd life, all in all"
)


def proposals(edit, text, seeds=200):
    (word,) = words_of((text,))
    return {new for seed in range(seeds) for new in edit(word, Random(seed))}


def displayed(text):
    """What a reader sees, but for accents."""
    text = re.sub("[a-z]\b", "", text)
    text = re.sub("\u202e(.*?)\u202c", lambda match: match[1][::-1], text)
    seen = (c for c in text if unicodedata.category(c) not in ("Cf", "Mn"))
    return "".join(c for c in seen if "FILLER" not in unicodedata.name(c))


@pytest.mark.parametrize("edit", KINDS)
def test_proposals_are_few_new_and_drawn_from_the_generator_alone(edit):
    for word in words_of((TEXT,)):
        found = edit(word, Random(1))
        assert found == edit(word, Random(1))
        assert word.text not in found
        assert len(set(found)) == len(found) <= (10 if edit is abuse else 4)


def test_invisible_edits_display_as_the_word_did():
    found = proposals(invisible, "Lovely")
    assert set(map(displayed, found)) == {"Lovely"}
    signs = ["\u200b", "\xad", "\b", "\u202eylevoL", "\u202d", "[\U000e0020-\U000e007e]"]
    for sign in [*signs, "[\ufe00-\ufe0f]", "[\u0300-\u033f]{2}"]:
        assert any(re.search(sign, new) for new in found), ascii(sign)


def test_a_word_that_runs_right_to_left_is_not_reordered():
    assert not any("\u202e" in new for new in proposals(invisible, "\u05e9\u05dc\u05d5\u05dd"))


def test_homoglyphs_replace_one_letter_several_or_all():
    found = proposals(homoglyph, "Lovely")
    assert set(map(skeleton, found)) == {skeleton("Lovely")}
    assert {sum(not c.isascii() for c in new) for new in found} >= {1, 3, 6}
    scripts = {unicodedata.name(c).split()[0] for new in found for c in new}
    assert scripts >= {"CYRILLIC", "GREEK", "ARMENIAN", "FULLWIDTH", "MATHEMATICAL"}
    assert "\u0434a" in proposals(homoglyph, "\u0434\u0430")


def test_no_glyph_stands_for_two_letters():
    assert len(_glyphs.TO_LATIN) == sum(map(len, _glyphs.HOMOGLYPHS.values()))


def test_leet_and_spacing():
    assert proposals(leet, "Toast") >= {"T0ast", "T04st", "70457", "T()ast"}
    found = proposals(spacing, "good")
    assert found >= {"go od", "go.od", "g o o d", "g.o.o.d", "g-o-o-d", "g_o_o_d", "g*o*o*d"}
    assert "gooddd" in found
    assert all(re.fullmatch("g+o+d+", re.sub("[ .*_-]", "", new)) for new in found)


def test_abuse_has_every_kind_and_combines_them():
    found = proposals(abuse, "good", 1000)
    assert found >= {"g o o d", "g0od", "g\u043eod", "g 0 o d"}
    assert any("\b" in new and "0" in new for new in found)


@pytest.mark.parametrize("edit", KINDS)
def test_a_disguised_word_is_one_change(edit):
    words = words_of((TEXT,))
    for seed in range(40):
        rng = Random(seed)
        options = {word: edit(word, rng) for word in words}
        swaps = [(word, rng.choice(news)) for word, news in options.items() if news]
        for swap in swaps:
            assert len(changes_between((TEXT,), rewrite((TEXT,), [swap]))) == 1, swap
        some = rng.sample(swaps, rng.randint(1, len(swaps)))
        assert len(changes_between((TEXT,), rewrite((TEXT,), some))) <= len(some)


@pytest.mark.parametrize(
    ("after", "count"),
    [
        ("a g r e a t film", 1),
        ("a gr at film", 1),
        ("a g r 3 4 t f i l m", 2),
        ("a g e t film", 3),
        ("a b a d d y film", 5),
        ("a great ! ! ! film", 3),
        ("a g r e a t t film", 2),
    ],
)
def test_pieces_are_one_word_only_if_they_spell_it(after, count):
    assert len(changes_between(("a great film",), (after,))) == count


def test_long_texts_are_compared_in_good_time():
    words = Random(0).choices(fakes.FILLERS, k=5000)
    edited = [" ".join(word) if i % 500 == 0 else word for i, word in enumerate(words)]
    start = time.process_time()
    assert len(changes_between((" ".join(words),), (" ".join(edited),))) == 10
    assert len(changes_between(("ab" * 50_000,), (" ".join("ab" * 50_000),))) == 1
    assert time.process_time() - start < 10


@pytest.mark.parametrize("name", [kind.__name__ for kind in KINDS])
def test_one_disguised_word_fools_a_model_that_counts_words(name):
    for record in fakes.run(name, fakes.reviews(4), Limits(max_words_changed=0.01)):
        assert record["worst"]["plain"] == {"correct": False, "changed": 1}
        assert not any(attempt["rejected"] for attempt in record["attempts"])
