"""The named attacks, with their published settings and a note of every departure from them."""

from collections.abc import Callable, Iterable

from ..._errors import InputError
from .._protocol import Attack, Threat
from ._edits import Filter, SameWordClass, SimilarWindow, Synonyms, bugs, typos
from ._limits import Limits
from ._recipe import Recipe, threat_of_attack, threat_of_recipe
from ._resources import Library


def _deepwordbug(library: Library) -> Recipe:
    return Recipe("deepwordbug", [typos], limits=Limits(max_edit_distance=30))


def _typos(library: Library) -> Recipe:
    limits = Limits(max_words_changed=0.15)
    return Recipe("typos", [typos], ranking="random", limits=limits, protected=())


def _pwws(library: Library) -> Recipe:
    if library.wordnet is not None:
        return Recipe("pwws", [Synonyms(library.wordnet.synonyms)], ranking="saliency")
    note = "bundled lists of at most 8 neighbours stand in for WordNet"
    edits = [Synonyms(library.lists.neighbours)]
    return Recipe("pwws", edits, ranking="saliency", substitutes=[note])


def _textfooler(library: Library) -> Recipe:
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


def _textbugger(library: Library) -> Recipe:
    notes = [library.vectors_in_use, _encoder_note(library), "the look-alike letters are our own"]
    return Recipe(
        "textbugger",
        [bugs, Synonyms((library.vectors or library.lists).neighbours, count=5)],
        ranking="deletion",
        limits=Limits(min_sentence_similarity=0.809),
        substitutes=[note for note in notes if note],
    )


def _bert_attack(library: Library) -> Recipe:
    proposer = f"{library.resources.masked_lm} proposes single tokens, even for longer words"
    return Recipe(
        "bert-attack",
        [library.masked_words],
        limits=Limits(max_words_changed=0.4, min_sentence_similarity=0.2),
        substitutes=[_encoder_note(library), proposer],
    )


def _encoder_note(library: Library) -> str:
    return f"{library.resources.sentence_encoder} stands in for the Universal Sentence Encoder"


RECIPES: dict[str, Callable[[Library], Recipe]] = {
    "deepwordbug": _deepwordbug,
    "pwws": _pwws,
    "textfooler": _textfooler,
    "textbugger": _textbugger,
    "bert-attack": _bert_attack,
    "typos": _typos,
}

AttackLike = str | Recipe | Attack


def check_attacks(attacks: AttackLike | Iterable[AttackLike]) -> list[AttackLike]:
    """The attacks to run, each once. Loads nothing, so a wrong name is refused at once."""
    given = (
        list(attacks) if isinstance(attacks, Iterable) and not isinstance(attacks, str) else None
    )
    chosen: dict[str, AttackLike] = {}
    for attack in map(_known, [attacks] if given is None else given):
        name = attack if isinstance(attack, str) else attack.name
        if chosen.setdefault(name, attack) != attack:
            raise InputError(f"two different attacks are named {name!r}")
    if chosen.pop("none", None) and chosen:
        raise InputError("the attack 'none' measures clean accuracy alone; give it no others")
    return list(chosen.values())


def _known(attack: object) -> AttackLike:
    if isinstance(attack, (Recipe, Attack)):
        return attack
    if not isinstance(attack, str):
        raise InputError(
            f"an attack is a name, a Recipe, or an object with name and search; got {attack!r}"
        )
    name = attack.lower().replace("_", "-")
    if name not in (*RECIPES, "none"):
        raise InputError(f"unknown attack {attack!r}; choose from {', '.join(RECIPES)} or none")
    return name


def threat_of(attack: AttackLike, limits: Limits, library: Library) -> Threat:
    if isinstance(attack, str):
        attack = RECIPES[attack](library)
    if isinstance(attack, Recipe):
        return threat_of_recipe(attack, limits, library)
    return threat_of_attack(attack, limits, library)
