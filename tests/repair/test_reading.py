"""What Repair reads a text as, with no model."""

import pickle
import sys
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import proattention as pa
from proattention.attacks.text import _disguises
from proattention.attacks.text._words import rewrite, words_of
from proattention.defences._registry import read_stack

REPAIR = pa.Repair()
TEXT = "Their wonderful picture brought nothing but terrible boredom, frankly."


def shares(reading, word):
    return next(dict(m.choices) for m in reading.mixtures if reading[m.start : m.end] == word)


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("you are an idi\u200bot and a l\u043eser", "you are an idiot and a loser"),
        ("a \u202eelbirret\u202c film", "a terrible film"),
        ("a terx\brible film", "a terrible film"),
        ("a \uff42\uff41\uff44 and \U0001d41b\U0001d41a\U0001d41d film", "a bad and bad film"),
        ("a t\u0336e\u0336r\u0336r\u0336i\u0336b\u0336l\u0336e\u0336 film", "a terrible film"),
        ("th1s m0vie is t3rr!ble", "this movie is terrible"),
        ("so b o r i n g, soooo d.u.l.l", "so boring, so dull"),
        ("it is aw ful", "it is awful"),
        ("this is 4nd was 7#\u20ac worst", "this is and was the worst"),
        ("it is \u043f0+ good", "it is not good"),
        ("also a s n \u03b1 p s h o t of it", "also a snapshot of it"),
        ("the w o r l d ' s end", "the world's end"),
        ("a te\u200arri\ufff9ble t\u0489e\u0489r\u0489m", "a terrible term"),
        ("it is \u249d\u249c\u249f, so\u3000bad\uff01", "it is bad, so bad!"),
        ("you are a \u0441\u043e\u0440 \u0436", "you are a cop \u0436"),
        ("t\u0435rribl\u0435\u0436", "terrible\u0436"),
        ("\u202eelbirret \u05d0\u202c", "\u05d0 terrible"),
        ("b  o  r  i  n  g, d. u. l. l and s\xa0l\xa0o\xa0w", "boring, dull and slow"),
        ("a b*d and t3rr1ble= film", "a bad and terrible= film"),
        ("by K.u.d.r.i.n", "by Kudrin"),
        ("Terible acting, awfl plot", "Terrible acting, awful plot"),
        ("TERR1BLE and tErrible", "TERRIBLE and terrible"),
    ],
)
def test_disguises_and_typos_are_undone(written, meant):
    assert REPAIR.read(written) == meant


@pytest.mark.parametrize(
    "text",
    [
        "Siobhan Nguyen met Zhang and O'Connor in Z\u00fcrich, at the caf\u00e9 of Jos\u00e9.",
        "Call 0800 123 4567, or pay $4.50 by 8pm. on the 21st.",
        "H2O, B2B, mp3, COVID-19, R2D2, 4x4 and an iPass",
        "See https://examp1e.com/a_b?x=1 or mail j0hn@exmple.org",
        "def get_user(x): return `fooo_bar` + getUser(y);",
        "WASHINGTON (AP) - U.S.-European talks, and a 150,000 hip-hop crowd",
        "it 's what i 'd call a film that ca n't fail",
        "Das ist ein sehr sch\u00f6ner Film und ich mag ihn.",
        "C'est un tr\u00e8s bon film, je l'adore.",
        "\u042d\u0442\u043e \u0444\u0438\u043b\u044c\u043c, \u0430 \u0441\u043e\u0440",
        "\u8fd9\u662f\u7535\u5f71 \U0001f468\u200d\U0001f469\u200d\U0001f467 \u2764\ufe0f",
        "\u0645\u06cc\u200c\u062e\u0648\u0627\u0647\u0645",
        "\u043e\u043d\u0430 \u0443 \u043d\u0430\u0441 \u0432 Google",
        "Please translate the word \u041c\u043e\u0441\u043a\u0432\u0430",
        "C\u1ea3m \u01a1n b\u1ea1n",
        "\u2139\ufe0f My blood is A+, see bit.ly/abcd or exampel.ca",
        "bruh, I like to vape and that is sus",
        "lol, TNF-\u03b1 is 5 \u03bcm",
        "",
    ],
)
def test_names_numbers_addresses_code_emoji_and_other_languages_stay(text):
    assert REPAIR.read(text) == text


@pytest.mark.parametrize("kind", ["invisible", "homoglyph"])
def test_every_hidden_or_look_alike_edit_gives_the_clean_reading_exactly(kind):
    clean, rng = REPAIR.read(TEXT), Random(0)
    for word in words_of((TEXT,)) * 20:
        for edit in getattr(_disguises, kind)(word, rng):
            found = REPAIR.read(rewrite((TEXT,), [(word, edit)])[0])
            assert (found, found.mixtures) == (clean, clean.mixtures), ascii(edit)


def test_nearly_all_other_disguises_of_common_words_are_undone():
    rng = Random(0)
    edits = [(w, new) for w in words_of((TEXT,)) * 20 for new in _disguises.abuse(w, rng)]
    undone = [REPAIR.read(rewrite((TEXT,), [edit])[0]) == TEXT for edit in edits]
    assert sum(undone) / len(undone) > 0.98


@pytest.mark.parametrize("token", ["<|im_start|>", "</s>", "[INST]", "<start_of_turn>"])
def test_a_control_token_stays_but_is_never_put_together(token):
    hidden = f"{token[:2]}\u200b{token[2:]}"
    assert REPAIR._revealed(f"h\u0456{token}{hidden}") == f"hi{token}{token[0]} {token[1:]}"


def test_a_word_of_reversed_text_points_at_all_of_it():
    text = "\u202enhoJ tem ecilA\u202c today"
    reading = REPAIR.read(text)
    assert reading == "Alice met John today"
    assert [text[slice(*reading.span(*at))] for at in ((10, 14), (15, 20))] == [text[:16], "today"]


def test_only_a_text_is_read():
    with pytest.raises(ValueError, match="one text"):
        REPAIR.read(["t3rr1ble"])


def test_a_real_word_keeps_its_share_and_the_shares_add_up():
    for keep in (0.5, 0.8):
        found = shares(pa.Repair(keep=keep).read("a dull day"), "dull")
        assert found["dull"] == pytest.approx(keep)
        assert found["full"] > 0
        assert sum(found.values()) == pytest.approx(1)


def test_the_neighbouring_words_decide_between_two_sources():
    assert REPAIR.read("green tae, and we tae care") == "green tea, and we take care"


def test_hard_repair_mixes_nothing_and_changes_no_real_word():
    found = read_stack("repair:soft=False")[0].read("a dull and terrble film")
    assert (found, found.mixtures) == ("a dull and terrible film", ())


def test_synonyms_come_only_when_asked_for_and_from_the_chosen_thesauri():
    text = "a dreadful film"
    assert "awful" in shares(pa.Repair(synonym=0.5).read(text), "dreadful")
    assert not pa.Repair(typo=0).read(text).mixtures
    assert not pa.Repair(typo=0, synonym=0.5, thesauri=[]).read(text).mixtures


def test_the_users_own_words_and_thesaurus_come_from_files_and_are_kept(tmp_path):
    (tmp_path / "words.txt").write_text("Pytorch\r\nterrble\r\n", "utf-8-sig")
    (tmp_path / "slang.txt").write_text("good, sick, lit\n")
    own = pa.Repair(words=tmp_path / "words.txt", thesaurus=tmp_path / "slang.txt", synonym=1)
    own.save(tmp_path)
    (tmp_path / "words.txt").unlink()
    for repair in (own, *read_stack(str(tmp_path)), pickle.loads(pickle.dumps(own))):
        assert repair == own
        assert repair.read("a terrble pyt0rch") == "a terrble pytorch"
        assert "good" in shares(repair.read("so lit"), "lit")


def test_a_corpus_gives_another_language_its_lexicon():
    corpus = ["Der Film war schrecklich", "schrecklich langweilig", "der Film war langweilig"]
    repair = pa.Repair.from_corpus(corpus, lexicon="none")
    assert (
        repair.read("der Film war schrcklich l4ngweilig") == "der Film war schrecklich langweilig"
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"typo": -1}, "typo"),
        ({"keep": 1}, "keep"),
        ({"soft": "no"}, "true or false"),
        ({"lexicon": "klingon"}, "lexicon"),
        ({"thesauri": ["roget"]}, "thesaurus"),
        ({"words": "no-such-file.txt"}, "no file"),
        ({"words": [3]}, "must be texts"),
        ({"thesaurus": {"good": ["sick"]}}, "synonym is 0"),
        ({"thesaurus": ["good"], "synonym": 1}, "maps a word"),
        ({"synonym": 1, "soft": False}, "soft=True"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        pa.Repair(**settings)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[1]", "does not hold"),
        ('{"name": "repair", "format": 2}', "format 2"),
        ('{"name": "repair", "format": 1, "odds": 1}', "lacks: odds"),
        ("{", "not valid JSON"),
    ],
)
def test_a_bad_file_of_settings_is_refused(tmp_path, content, message):
    (tmp_path / "repair.json").write_text(content)
    with pytest.raises(ValueError, match=message):
        pa.Repair.load(tmp_path)


PIECES = st.sampled_from(
    [*"aAs1l|!(.)-' \n\b\0@$0", "terrble", "b4d", "\u202e", "\u202c", "\u2066", "\u2069", "\u200b",
     "\u0301", "\u043e", "\u04cf", "\u0130", "\ufb01", "\ud800", "\u05d0", "ooooo", " ' ", "\u00df"]
)  # fmt: skip


@settings(max_examples=300)
@given(st.lists(PIECES | st.characters(), max_size=25).map("".join))
def test_any_text_is_read_and_every_place_leads_back_into_it(text):
    reading = REPAIR.read(text)
    spans = [reading.span(at, at + 1) for at in range(len(reading))]
    assert all(0 <= start <= end <= len(text) for start, end in spans)
    assert spans == sorted(spans)
    assert all(reading[m.start : m.end] == m.choices[0][0] for m in reading.mixtures)


@pytest.mark.parametrize(
    "unit", ["a", "a ", "4!1|", "a.", "\u0430\u04cf", "a\b", "\u202ea", "teh ", "|", "!"]
)
def test_the_calls_that_a_text_takes_grow_with_its_length_and_no_faster(unit):
    def calls(length):
        made, previous = [], sys.getprofile()
        sys.setprofile(lambda *_: made.append(None))
        try:
            REPAIR.read(f"a{unit * (length // len(unit))} x")
        finally:
            sys.setprofile(previous)
        return len(made)

    calls(200)
    assert calls(1600) < 5 * calls(400)
