"""The named attacks, with their published settings and a note of every departure from them."""

from . import _disguises
from ._any_typo import AnyTypo
from ._charmer import Charmer
from ._edits import Filter, SameWordClass, SimilarWindow, Synonyms, bugs, typos
from ._limits import Limits
from ._recipe import Recipe
from ._resources import Library


def deepwordbug(library: Library) -> Recipe:
    return Recipe("deepwordbug", [typos], limits=Limits(max_edit_distance=30))


def random_typos(library: Library) -> Recipe:
    limits = Limits(max_words_changed=0.15)
    return Recipe("typos", [typos], ranking="random", limits=limits, protected=())


def pwws(library: Library) -> Recipe:
    if library.wordnet is not None:
        return Recipe("pwws", [Synonyms(library.wordnet.synonyms)], ranking="saliency")
    note = "bundled lists of at most 8 neighbours stand in for WordNet"
    edits = [Synonyms(library.lists.neighbours)]
    return Recipe("pwws", edits, ranking="saliency", substitutes=[note])


def textfooler(library: Library) -> Recipe:
    filters: list[Filter] = [SimilarWindow(library.encoder, least=0.8776)]
    tagger = "parts of speech are not checked"
    if library.wordnet is not None:
        filters.insert(0, SameWordClass(library.wordnet))
        tagger = "WordNet's word classes stand in for a part-of-speech tagger"
    notes = [library.vectors_in_use, _encoder_note(library), tagger, "the stop words are NLTK's"]
    return Recipe(
        "textfooler",
        [Synonyms((library.vectors or library.lists).neighbours)],
        filters,
        ranking="deletion",
        limits=Limits(min_word_similarity=0.5 if library.vectors else None),
        keep_premise=True,
        substitutes=[note for note in notes if note],
    )


def textbugger(library: Library) -> Recipe:
    notes = [library.vectors_in_use, _encoder_note(library), "the look-alike letters are our own"]
    return Recipe(
        "textbugger",
        [bugs, Synonyms((library.vectors or library.lists).neighbours, count=5)],
        ranking="deletion",
        limits=Limits(min_sentence_similarity=0.809),
        substitutes=[note for note in notes if note],
    )


def bert_attack(library: Library) -> Recipe:
    proposer = f"{library.resources.masked_lm} proposes single tokens, even for longer words"
    return Recipe(
        "bert-attack",
        [library.masked_words],
        limits=Limits(max_words_changed=0.4, min_sentence_similarity=0.2),
        substitutes=[_encoder_note(library), proposer],
    )


def invisible(library: Library) -> Recipe:
    return Recipe("invisible", [_disguises.invisible], protected=())


def homoglyph(library: Library) -> Recipe:
    return Recipe("homoglyph", [_disguises.homoglyph], protected=())


def leet(library: Library) -> Recipe:
    return Recipe("leet", [_disguises.leet], protected=())


def spacing(library: Library) -> Recipe:
    return Recipe("spacing", [_disguises.spacing], protected=())


def abuse(library: Library) -> Recipe:
    return Recipe("abuse", [_disguises.abuse], protected=())


def any_typo(library: Library) -> AnyTypo:
    return AnyTypo()


def charmer(library: Library) -> Charmer:
    return Charmer()


def _encoder_note(library: Library) -> str:
    return f"{library.resources.sentence_encoder} stands in for the Universal Sentence Encoder"
