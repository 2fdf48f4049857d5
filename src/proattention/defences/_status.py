"""`status`: which defences a model has, and which of its attention layers they reach."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, overload

from torch import nn

from .._adapters import patches, saving
from .._adapters.discovery import Site, find_sites
from .._adapters.install import config_of
from .._adapters.layer import layer_of
from .._config import Config
from .._penalties import FunctionPenalty, Penalty
from .._settings import Adjustments, Settings
from ._attention import ProAttention
from ._pipelines import is_routed, module_of
from ._protocol import wrappers_in
from ._stack import defences_of, is_disabled

State = Literal["robust", "disabled", "plain", "missed"]
NOT_CHOSEN = "not chosen"


@dataclass(frozen=True)
class LayerStatus:
    """One attention layer.

    Attributes:
        index, name: Either selects it in `layers=`.
        state: "robust"; "disabled", inside such a block; "plain", if it was not chosen; or
            "missed", if the defence cannot reach it.
        settings: Its penalty, steps and the other keywords of `attention`, if it has any.
        backend: What served its last uncompiled call. None until it has run.
        reason: Why that back end served, or why the layer is not robust.
    """

    index: int
    name: str
    state: State
    settings: Settings | None
    backend: str | None
    reason: str

    @property
    def reached(self) -> bool:
        """Whether the defence is on this layer."""
        return self.state in ("robust", "disabled")


@dataclass(frozen=True)
class DefenceStatus:
    """One defence of the stack.

    Attributes:
        summary: Its name and settings.
        state: "robust"; "disabled", inside such a block; or "missed", if it stands before a
            pipeline and this is the bare model or another pipeline, whose calls go around it.
        covers, does_not_cover: The attacks that it is meant to stop, and those that get past it.
    """

    name: str
    summary: str
    state: State
    covers: str
    does_not_cover: str


@dataclass(frozen=True, repr=False)
class Status(Sequence[LayerStatus]):
    """A row for each attention layer, and the model's defences. It prints as a table.

    Attributes:
        config: Settings that give a plain copy the same ProAttention; None if there is none.
        defences: Each defence, with what it covers and what it does not.
    """

    _rows: tuple[LayerStatus, ...]
    config: Config | None
    defences: tuple[DefenceStatus, ...]

    @property
    def reached(self) -> list[LayerStatus]:
        return [row for row in self._rows if row.reached]

    @property
    def missed(self) -> list[LayerStatus]:
        return [row for row in self._rows if row.state == "missed"]

    @property
    def summary(self) -> str:
        """One line, such as "mcp(gamma=4), 3 steps, 6 of 6 layers"."""
        return " + ".join(each.summary for each in self.defences) or _summary(self._rows)

    @overload
    def __getitem__(self, index: int) -> LayerStatus: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[LayerStatus]: ...
    def __getitem__(self, index: int | slice) -> LayerStatus | Sequence[LayerStatus]:
        return self._rows[index]

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        table = [("#", "layer", "state", "settings", "back end", "why")]
        table += [
            (
                str(row.index), row.name or "(the model)", row.state, _describe(row.settings),
                row.backend or "-", row.reason,
            )
            for row in self._rows
        ]  # fmt: skip
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in table]
        if self.defences and all(row.reason == NOT_CHOSEN for row in self._rows):
            lines = []  # beside Repair alone, rows of "plain" would read as a fault
        for each in self.defences:
            lines.append(f"{each.name} covers {each.covers}.")
            lines.append(f"{each.name} does not cover {each.does_not_cover}.")
        return "\n".join([*lines, self.summary])


def status(model: Any) -> Status:
    """List the defences and attention layers of a model or a pipeline, defended or not.

    Run the model first to see the back ends.
    """
    return status_of(module_of(model), is_routed(model))


def status_of(model: nn.Module, routed: bool) -> Status:
    """`routed` says whether calls pass through the defences that stand before the model."""
    rows: list[LayerStatus] = []
    was_saved_defended = any(map(saving.came_with_defence, model.modules()))
    for site in find_sites(model):
        rows += list(_rows(site, len(rows), was_saved_defended))
    defences = []
    for defence in defences_of(model):
        state: State = "disabled" if is_disabled(model) else "robust"
        summary = str(defence) + ", disabled" * (state == "disabled")
        if isinstance(defence, ProAttention):
            summary = _summary(rows)
        elif wrappers_in([defence]) and not routed:
            state, summary = "missed", f"{defence}, missed: it runs only in its pipeline"
        threat = defence.covers, defence.does_not_cover
        defences.append(DefenceStatus(defence.name, summary, state, *threat))
    return Status(tuple(rows), config_of(model), tuple(defences))


def _summary(rows: Sequence[LayerStatus]) -> str:
    described = [_describe(row.settings) for row in rows if row.reached]
    settings = "settings by layer" if len(set(described)) > 1 else min(described, default="plain")
    states = Counter(row.state for row in rows)
    missed = f", {states['missed']} missed" if states["missed"] else ""
    paused = ", disabled" if states["disabled"] else ""
    return f"{settings}, {len(described)} of {len(rows)} layers{missed}{paused}"


def _rows(site: Site, start: int, was_saved_defended: bool) -> Iterator[LayerStatus]:
    layer = layer_of(site.module)
    miss = site.obstacle
    if layer is not None:
        replaced = patches.overwritten(site.module)
        if site.adapter is not None and layer.mechanism != site.adapter.MECHANISM:
            replaced = replaced or "forward"
        replaced = replaced and f"its {replaced} was replaced after robustify"
        miss = replaced or miss or layer.miss or layer.bypass
    elif was_saved_defended and not miss:
        miss = "it was saved with a defence, but not opened with proattention.load or pipeline"
    for use, name in enumerate(site.names):
        index = start + use
        settings = None if layer is None else layer.uses[use % len(layer.uses)]
        if miss:
            yield LayerStatus(index, name, "missed", None, None, miss)
        elif layer is None or settings is None:
            yield LayerStatus(index, name, "plain", None, None, NOT_CHOSEN)
        else:
            backend, reason = layer.choice or (None, "no uncompiled call yet")
            state: State = "disabled" if layer.pauses else "robust"
            yield LayerStatus(index, name, state, settings, backend, reason)


def _describe(settings: Settings | None) -> str:
    if settings is None:
        return "-"
    adjusted = _adjustments(settings)
    if settings.steps == 0:
        return ", ".join(["0 steps", *adjusted]) if adjusted else "0 steps (plain attention)"
    penalty = settings.penalty
    parts = [
        _penalty(penalty) if isinstance(penalty, Penalty) else "a penalty for each attention head"
    ]
    parts.append("1 step" if settings.steps == 1 else f"{settings.steps} steps")
    if settings.step_size != 1:
        parts.append(f"step size {_number(settings.step_size)}")
    parts += adjusted
    if settings.gradient != "exact":
        parts.append(f"{settings.gradient} gradient")
    return ", ".join(parts)


def _adjustments(settings: Settings) -> list[str]:
    names = (name.replace("_", " ") for name in Adjustments._fields)
    given = {n: x for n, x in zip(names, settings.adjustments, strict=True) if x is not None}
    parts = [f"{name} {value:g}" for name, value in given.items() if isinstance(value, float)]
    if own := [name for name, value in given.items() if not isinstance(value, float)]:
        parts.append(f"each attention head has its own {' and '.join(own)}")
    return parts


def _penalty(penalty: Penalty) -> str:
    if isinstance(penalty, FunctionPenalty):
        return f"the function {penalty.title}"
    parameters = ", ".join(f"{name}={_number(value)}" for name, value in vars(penalty).items())
    return f"{penalty.name}({parameters})" if parameters else penalty.name


def _number(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else "one for each head"
