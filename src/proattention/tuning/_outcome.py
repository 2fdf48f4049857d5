"""What tuning found, without promising more than was measured."""

from collections.abc import Iterator
from dataclasses import dataclass, fields

from torch import nn

from .._adapters.layer import UndefendedWarning
from .._config import Config
from .._reports.findings import Finding
from .._reports.records import ROBUST
from .._reports.report import Report
from .._reports.sentences import sentence
from .._reports.summary import HELPS, WEAK_ATTACKS, Summary
from .._support.errors import warn
from .._support.files import Record
from ..defences._repair.defence import Repair

FEW_ROWS = 100


class CleanLossWarning(UserWarning):
    """The settings help, but cost more clean accuracy on the held-out rows than was allowed."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TunedConfig(Config):
    """A `Config` with the evidence for it. It saves and compares as a plain one.

    Attributes:
        helps: Whether the held-out rows show a gain against the chosen attacker.
        summary: The outcome, in a few sentences.
        report: The closing report, unless it was skipped.
        network: For "gat" and "gatv2", the trained network that these settings were fitted to.
    """

    helps: bool = False
    summary: str = ""
    report: Report | None = None
    network: nn.Module | None = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Config) and self.to_dict() == other.to_dict()

    __hash__ = Config.__hash__

    def __repr__(self) -> str:
        return f"<TunedConfig: {self.summary}>"


class TunedRepair(Repair):
    """A `Repair` with `helps`, `summary` and `report`, as in `TunedConfig`."""

    helps: bool = False
    summary: str = ""
    report: Report | None = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Repair) and self.to_dict() == other.to_dict()

    __hash__ = Repair.__hash__


def conclude(
    chosen: Config | Repair, tuning: Record, report: Report | None, network: nn.Module | None
) -> TunedConfig | TunedRepair:
    settings = {each.name: getattr(chosen, each.name) for each in fields(chosen)}
    if report is None:
        said = [*_cautions(tuning), Finding("not_measured" if tuning["chosen"] else "no_gain")]
        evidence: Record = {"summary": " ".join(map(sentence, said))}
    else:
        helps = not _said(report, "caveats", "no_gain", "gain_unconfirmed")
        summary = " ".join([report.headline, *_said(report, "findings", "clean_loss")])
        evidence = {"helps": helps, "summary": summary, "report": report}
    if isinstance(chosen, Config):
        return TunedConfig(**settings, **evidence, network=network)
    vars(tuned := TunedRepair(**settings)).update(evidence)
    return tuned


def warn_about(tuned: TunedConfig | TunedRepair) -> None:
    if tuned.report is None or not tuned.helps:
        warn(tuned.summary, UndefendedWarning)
        return
    for doubt in _said(tuned.report, "caveats", "one_attacker", *WEAK_ATTACKS):
        warn(doubt, UndefendedWarning)
    for loss in _said(tuned.report, "findings", "clean_loss"):
        warn(loss, CleanLossWarning)


def _said(report: Report, where: str, *codes: str) -> list[str]:
    return [each["sentence"] for each in report.to_dict()[where] if each["code"] in codes]


def revise(tuning: Record, summary: Summary) -> None:
    """Make the summary of the held-out rows answer what the tuner was asked."""
    own = [verdict for verdict in summary.verdicts if verdict.defence == ROBUST]
    worst, *_, clean = own
    asked = [v for v in own if (v.attacker, v.budget) == (tuning["attacker"], worst.budget)]
    if not tuning["chosen"]:
        summary.headline = [Finding("no_gain")]
    else:
        summary.headline += [verdict for verdict in asked if verdict is not worst]
        if any(verdict.verdict != HELPS for verdict in asked):
            summary.headline.append(Finding("gain_unconfirmed"))
        elif worst.verdict != HELPS:  # the settings may only have learnt to mislead that attacker
            summary.headline.append(Finding("one_attacker", attacker=tuning["attacker"]))
    summary.findings[:0] = _cautions(tuning)
    lost, least, most = (-100 * clean.gain[key] for key in ("gain", "high", "low"))
    if round(lost, 6) > (allowed := tuning["max_clean_loss"]):
        loss = Finding("clean_loss", lost=lost, least=least, most=most, allowed=allowed)
        summary.findings.insert(0, loss)


def _cautions(tuning: Record) -> Iterator[Finding]:
    validation = tuning["validation"]
    if validation is None:
        yield Finding("nothing_to_fit")
        return
    if validation["best"] is None:
        yield Finding("all_too_costly")
    if (rows := validation["attacked"]) < FEW_ROWS:
        remedy = "minutes" if rows < tuning["rows"]["validation"] else "data"
        yield Finding("few_validation_rows", rows=rows, remedy=remedy)
