from functools import cache
from random import Random

from hypothesis import given
from hypothesis import strategies as st

from proattention.attacks.text._edits import bugs, typos
from proattention.attacks.text._words import (
    changes_between,
    edit_distance,
    match_case,
    rewrite,
    words_of,
)

TEXT = st.text("ab \u00e9'-,\n\U0001f600", max_size=40)


@given(TEXT, TEXT)
def test_edit_distance_is_levenshteins(a, b):
    @cache
    def table(i, j):
        if not i or not j:
            return i + j
        same = a[i - 1] == b[j - 1]
        return min(table(i - 1, j) + 1, table(i, j - 1) + 1, table(i - 1, j - 1) + (not same))

    assert edit_distance(a, b) == table(len(a), len(b))


@given(TEXT, TEXT)
def test_the_reported_changes_account_for_the_whole_difference(a, b):
    rebuilt = a
    for _, before, after in reversed(changes_between((a,), (b,))):
        rebuilt = f"{rebuilt[: before[0]]} {b[slice(*after)]} {rebuilt[before[1] :]}"
    assert "".join(rebuilt.split()) == "".join(b.split())


@given(st.tuples(TEXT, TEXT), st.integers(0, 99))
def test_the_judge_never_counts_more_words_than_an_attack_edited(texts, seed):
    rng = Random(seed)
    words = [word for word in words_of(texts) if rng.random() < 0.5]
    swaps = [(word, rng.choice([*typos(word, rng), "other"])) for word in words]
    assert len(changes_between(texts, rewrite(texts, swaps))) <= len(swaps)


def test_a_split_word_is_one_change_and_added_words_each_count():
    assert len(changes_between(("a great, warm film",), ("a gr eat, wa rm film",))) == 2
    assert len(changes_between(("a film",), ("a very very bad film",))) == 3


def test_punctuation_around_an_edited_word_is_not_part_of_the_change():
    assert changes_between(("a (great).",), ("a (graet).",)) == ((0, (3, 8), (3, 8)),)


def test_character_edits():
    one, word = words_of(("I loved",))
    assert typos(one, Random(0)) == []
    for seed in range(30):
        swap, substitute, delete, insert = typos(word, Random(seed))
        assert sorted(swap) == sorted("loved")
        assert [len(substitute), len(delete), len(insert)] == [5, 4, 6]
        assert max(edit_distance("loved", x) for x in (substitute, delete, insert)) == 1
        *lookalikes, space, delete, swap = bugs(word, Random(seed))
        assert lookalikes[:2] == ["1oved", "l0ved"]
        assert space.replace(" ", "") == "loved" != space
        assert all(x[0] + x[-1] == "ld" for x in (delete, swap))


def test_a_synonym_takes_the_words_case():
    assert [match_case(x, "fine") for x in ("good", "Good", "GOOD", "I")] == [
        "fine", "Fine", "FINE", "Fine",
    ]  # fmt: skip
