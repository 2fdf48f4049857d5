"""The text attacks that a request asks for, and what a reader must know of how they fared."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from torch.types import Device

from ..._reports.findings import Finding
from ..._reports.metrics import CLEAN, Metrics, worst_of
from ..._reports.records import PLAIN
from ..._reports.summary import Summary, summarise
from ..._support.errors import InputError
from ..._support.kinds import TEXT
from ...attacks._protocol import STRONGER, ConfiguredAttack
from ...attacks._registry import choose_attacks
from ...attacks.text import Limits, Resources
from ...attacks.text._configure import configure
from ...attacks.text._insert import Insert
from ...attacks.text._limits import override
from ...attacks.text._padding import MOST_OVERFLOW, USUAL_OVERFLOW, Padding
from ...attacks.text._resources import Library
from ...attacks.text._stuffing import Stuffing
from ...attacks.text._trigger import Trigger
from ...defences._consensus.defence import Consensus
from ...defences._protocol import Defence
from ...defences._repair.defence import Repair

STUFFING = Stuffing.name
AIMED_AT = {"windows": Padding.name, "consensus": "insert"}
ANY_TYPO, TYPO_ATTACKS = "any-typo", ("deepwordbug", "textbugger", "typos", "charmer")


class TextAttacks:
    """Names and limits are checked at once. Resources are loaded by `configured`."""

    def __init__(self, given: Any, options: Mapping[str, Any]) -> None:
        self.chosen = choose_attacks(TEXT, given)
        most = Limits(max_queries=options.get("max_queries"))
        self.limits = override(options.get("limits") or Limits(), most)
        self.library = Library(options.get("resources") or Resources())
        self.overflow = USUAL_OVERFLOW

    def reach_past(self, lengths: Iterable[int | None]) -> None:
        """Size padding by the tokens that each model reads. A black box's are not known."""
        self.overflow = min(max(each or USUAL_OVERFLOW for each in lengths), MOST_OVERFLOW)

    def match_spans(self, stacks: Iterable[Sequence[Defence]]) -> None:
        """Unless the request says otherwise, Consensus meets the insertion that it is set for."""
        spans = [x.span or 0 for stack in stacks for x in stack if isinstance(x, Consensus)]
        if spans and any(spec.name == Insert.name for spec in self.chosen):
            self.limits = override(Limits(max_words_inserted=max(spans)), self.limits)

    def aim_at(self, stacks: Iterable[Sequence[Defence]]) -> None:
        """The default attack edits words, which says nothing of a defence against added ones."""
        names = (AIMED_AT.get(defence.name) for stack in stacks for defence in stack)
        self.chosen += choose_attacks(TEXT, list(filter(None, names)))

    def adapt_to(self, stacks: Iterable[Sequence[Defence]], wanted: bool) -> list[Finding]:
        """Typos drawn at random flatter Repair, so add the attack that knows it, or say so."""
        names = {spec.name for spec in self.chosen}
        repairs = any(isinstance(defence, Repair) for stack in stacks for defence in stack)
        if not repairs or ANY_TYPO in names or names.isdisjoint(TYPO_ATTACKS):
            return []
        if wanted:
            self.chosen += choose_attacks(TEXT, ANY_TYPO)
        return [] if wanted else [Finding("not_adaptive")]

    def configured(
        self, device: Device, how: Callable[..., Any] = configure, ranks: bool = False
    ) -> list[Any]:
        if not ranks and any(spec.name == STUFFING for spec in self.chosen):
            raise InputError(f"{STUFFING} attacks a ranking, so it needs a reranker or an embedder")
        self.library.device = device
        built = (spec.build(self.library) for spec in self.chosen)
        sized = (replace(x, overflow=self.overflow) if isinstance(x, Padding) else x for x in built)
        return [how(each, self.limits, self.library) for each in sized]

    def trigger(self) -> Trigger | None:
        built = (spec.build(self.library) for spec in self.chosen if spec.name == Trigger.name)
        found = next((each for each in built if isinstance(each, Trigger)), None)
        return found and found.held_to(self.limits, self.library)


def summarise_text(metrics: Metrics, attacks: Sequence[ConfiguredAttack]) -> Summary:
    summary = summarise(metrics)
    summary.findings[:0] = [finding for each in attacks for finding in _about(each, metrics)]
    if attacks and not any(STRONGER in attack.searches for attack in attacks):
        summary.headline.append(Finding("one_search"))
    single = [worst_of(attack.name) for attack in attacks if STRONGER not in attack.searches]
    for verdict in summary.verdicts:
        if verdict.attack in single:
            verdict.caveats.append(Finding("one_search"))
    summary.sections["recall"] = metrics.recall()
    return summary


def _about(attack: ConfiguredAttack, metrics: Metrics) -> Iterator[Finding]:
    name = attack.name
    if attack.substitutes:
        yield Finding("substitutes", attack=name, notes=list(attack.substitutes))
    if fooled := metrics.fooled_outside[name]:
        yield Finding("rejected", attack=name, count=fooled.total(), defences=list(fooled))
    if STRONGER in attack.searches and metrics.direct_only[name]:
        yield Finding("cut_short", attack=name, count=metrics.direct_only[name])
    # A blind edit often does no harm. A search that finds none had only probes to send.
    idle = (metrics.harmless if STRONGER in attack.searches else metrics.idle)[name]
    if idle > metrics.correct(PLAIN, CLEAN) / 5:
        yield Finding("idle", attack=name, count=idle)
