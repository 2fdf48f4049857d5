"""The named attacks, with their published settings and a note of every departure from them."""

from . import _disguises, _edits, _encoders, _glyphs, _vectors
from ._any_typo import AnyTypo
from ._charmer import Charmer
from ._edits import Edit, Filter, SameWordClass, SimilarWindow, Synonyms, bugs, typos
from ._insert import Insert
from ._limits import Limits
from ._recipe import Recipe
from ._resources import Library
from ._trigger import Trigger

WINDOW_COSINE = 0.8776  # TextAttack's angular similarity of 0.8408
TEXTBUGGER_NEIGHBOURS = 5
_TYPOS = {"edits_per_word": 4, "shortest_word": _edits.SHORTEST_WITH_TYPO}
_INVISIBLE = {
    "invisible_characters": len("".join(_glyphs.IGNORABLE)),
    "combining_marks": len(_glyphs.COMBINING),
}
_HOMOGLYPH = {"look_alike_letters": len(_glyphs.TO_LATIN)}
_LEET = {"letters_with_leet_forms": len({*_glyphs.LEET, *_glyphs.DRAWN_LEET})}
_SPACING = {"separators": len(" " + _disguises.SEPARATORS)}

# Compared with the source of TextAttack's recipes.
_FIRST_TEXT = (
    "It never edits the first text of a pair. TextAttack spares that text only when the columns "
    "are named premise and hypothesis, and edits both texts of any other pair, such as two "
    "questions. On such pairs this attack is the weaker one."
)
_STOP_WORDS = (
    "It spares NLTK's English stop words, and TextAttack spares TextFooler's own longer list. So "
    'it leaves 22 words alone that TextAttack edits, such as "very", "so", "few", "should" and '
    '"have", and it edits 109 that TextAttack spares, such as "never" and "almost".'
)
_WINDOW = (
    "It compares the words around each replacement with the original text. TextAttack compares "
    "them with the text as edited so far."
)
_NEIGHBOUR_CUT = (
    f"It drops a neighbour whose cosine with the word is under {_vectors.LEAST_COSINE}. TextAttack "
    f"tries the nearest {TEXTBUGGER_NEIGHBOURS} however far they are, so it may have more to try."
)
_LOOKALIKES = (
    f"It has look-alikes for {len(_edits.LOOKALIKES)} characters, and TextAttack for 38. It has "
    "none for f, m, r, t, z, the digits, the hyphen or the apostrophe, so it tries fewer edits."
)


def deepwordbug(library: Library) -> Recipe:
    return Recipe("deepwordbug", [typos], limits=Limits(max_edit_distance=30), thresholds=_TYPOS)


def random_typos(library: Library) -> Recipe:
    limits = Limits(max_words_changed=0.15)
    return Recipe(
        "typos", [typos], ranking="random", limits=limits, protected=(), thresholds=_TYPOS
    )


def pwws(library: Library) -> Recipe:
    if library.wordnet is not None:
        return Recipe("pwws", [Synonyms(library.wordnet.synonyms)], ranking="saliency")
    note = "bundled lists of at most 8 neighbours stand in for WordNet"
    edits, listed = [Synonyms(library.lists.neighbours)], _vectors.MOST_LISTED
    thresholds = {"neighbours_per_word": listed}
    return Recipe("pwws", edits, ranking="saliency", substitutes=[note], thresholds=thresholds)


def textfooler(library: Library) -> Recipe:
    filters: list[Filter] = [SimilarWindow(library.encoder, least=WINDOW_COSINE)]
    tagger = "parts of speech are not checked"
    if library.wordnet is not None:
        filters.insert(0, SameWordClass(library.wordnet))
        tagger = "WordNet's word classes stand in for a part-of-speech tagger"
    notes = [library.vectors_in_use, _encoder_note(library), tagger, "the stop words are NLTK's"]
    window = {"window_words": _edits.WINDOW, "min_window_similarity": WINDOW_COSINE}
    return Recipe(
        "textfooler",
        [Synonyms((library.vectors or library.lists).neighbours)],
        filters,
        ranking="deletion",
        limits=Limits(min_word_similarity=0.5 if library.vectors else None),
        keep_premise=True,
        substitutes=[note for note in notes if note],
        thresholds=_neighbours(library, _vectors.MOST_NEIGHBOURS) | window,
        departures=[_FIRST_TEXT, _STOP_WORDS, _WINDOW],
    )


def textbugger(library: Library) -> Recipe:
    notes = [library.vectors_in_use, _encoder_note(library), "the look-alike letters are our own"]
    typed = {
        "characters_with_look_alikes": len(_edits.LOOKALIKES),
        "most_look_alikes_per_word": _edits.MOST_LOOKALIKES,
        "shortest_word_split_or_shortened": _edits.SHORTEST_SPLIT,
        "shortest_word_with_a_swap": _edits.SHORTEST_SWAPPED,
    }
    return Recipe(
        "textbugger",
        [bugs, Synonyms((library.vectors or library.lists).neighbours, TEXTBUGGER_NEIGHBOURS)],
        ranking="deletion",
        limits=Limits(min_sentence_similarity=0.809),
        substitutes=[note for note in notes if note],
        thresholds=_neighbours(library, TEXTBUGGER_NEIGHBOURS) | typed,
        departures=[_NEIGHBOUR_CUT, _LOOKALIKES] if library.vectors else [_LOOKALIKES],
    )


def _neighbours(library: Library, most: int) -> dict[str, float]:
    if library.vectors is None:
        return {"neighbours_per_word": min(most, _vectors.MOST_LISTED)}
    return {"neighbours_per_word": most, "min_neighbour_similarity": _vectors.LEAST_COSINE}


def bert_attack(library: Library) -> Recipe:
    proposer = f"{library.resources.masked_lm} proposes single tokens, even for longer words"
    return Recipe(
        "bert-attack",
        [library.masked_words],
        limits=Limits(max_words_changed=0.4, min_sentence_similarity=0.2),
        substitutes=[_encoder_note(library), proposer],
        thresholds={
            "candidates_per_word": _encoders.PROPOSALS,
            "context_characters_on_each_side": _encoders.CONTEXT_CHARACTERS,
        },
    )


def _disguise(name: str, edit: Edit, sizes: dict[str, int], most: int = 4) -> Recipe:
    return Recipe(name, [edit], protected=(), thresholds={"edits_per_word": most, **sizes})


def invisible(library: Library) -> Recipe:
    return _disguise("invisible", _disguises.invisible, _INVISIBLE)


def homoglyph(library: Library) -> Recipe:
    return _disguise("homoglyph", _disguises.homoglyph, _HOMOGLYPH)


def leet(library: Library) -> Recipe:
    return _disguise("leet", _disguises.leet, _LEET)


def spacing(library: Library) -> Recipe:
    return _disguise("spacing", _disguises.spacing, _SPACING)


def abuse(library: Library) -> Recipe:
    most = 4 * _disguises.FROM_EACH_KIND + _disguises.COMBINATIONS
    return _disguise("abuse", _disguises.abuse, _INVISIBLE | _HOMOGLYPH | _LEET | _SPACING, most)


def any_typo(library: Library) -> AnyTypo:
    return AnyTypo()


def charmer(library: Library) -> Charmer:
    return Charmer()


def insert(library: Library) -> Insert:
    return Insert(library.lists.neighbours)


def trigger(library: Library) -> Trigger:
    return Trigger(library.lists.neighbours)


def _encoder_note(library: Library) -> str:
    return f"{library.resources.sentence_encoder} stands in for the Universal Sentence Encoder"
