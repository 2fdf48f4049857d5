"""Windows, after erase-and-check (Kumar et al. 2023): a text is flagged if any part of it is."""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import tee
from typing import Any

import numpy as np

from ..._support.checks import check_count, check_number, listed
from ..._support.errors import InputError
from ...attacks.text._words import Texts
from .._protocol import Certificate, Defence, NotCertified
from .._repair.defence import Repair
from .._target import Target
from .._views import LEAST_ROUNDING, Views, numbers_in, sizes_of
from .flags import Flags
from .words import Words

WIDEST = 256  # words
MOST_CONTEXT = 2000  # characters of a pair's first text, beside each window of its second
ANY_TEXT = "any text added before or after"
APART = f"{ANY_TEXT} that does not run into the first or last word"

Leads = dict[tuple[int, int], np.ndarray]  # by width and first word


@dataclass(frozen=True)
class Windows(Defence):
    """Keep added text from hiding what a detector flags, such as spam or abuse.

    The model scores the whole text and each window, which is a few words in a row. A flagged label
    gets the highest of those scores. Long texts have more windows, and so more false alarms.

    Attributes:
        flag: The label to guard, by name or number, or several. None guards every label of a model
            that scores each apart.
        width: The words in a window, or several widths. A shorter text cannot be certified.
        stride: The words from one window's start to the next: one number, or one for each width.
            A larger stride is faster, and certifies fewer texts.
        margin: What is taken off a window's logit, so that a few words need stronger evidence than
            a whole text. A larger margin gives fewer false alarms, and certifies fewer texts.
    """

    flag: Any = None
    width: Any = 4
    stride: Any = 1
    margin: float = 2.0

    name = "windows"
    covers = "text of any length that is added before or after a flagged text, with a certificate"
    does_not_cover = (
        "edits or insertions inside the text, a text that is flagged only as a whole, the first "
        "text of a pair, or added text that raises a false alarm"
    )
    _reads_all = True
    _repair = None  # one that was put before this in the stack

    def __post_init__(self) -> None:
        flags = () if self.flag is None else _several(self.flag)
        if self.flag is not None and not (flags and {*map(type, flags)} <= {str, int}):
            raise InputError(f"flag must be a label's name or number; got {self.flag!r:.60}")
        widths, strides = (_counts(name, getattr(self, name)) for name in ("width", "stride"))
        if len(strides) not in (1, len(widths)):
            raise InputError(f"give one stride, or one for each of the {len(widths)} widths")
        check_number("margin", self.margin, zero=True)
        settings = {"flag": flags, "width": widths, "stride": strides}
        vars(self).update({k: v[0] if len(v) == 1 else v or None for k, v in settings.items()})
        vars(self).update(margin=float(self.margin))
        if "+" in str(self.flag):  # alone, a label such as "18+" would be split when it is loaded
            vars(self).update(flag=flags)
        if not all(stride <= width <= WIDEST for width, stride in self._shapes()):
            raise InputError(
                f"a width must be at most {WIDEST}, and at least its stride so that every word is "
                f"read; got width {self.width} and stride {self.stride}"
            )

    def prepare(self, target: Target, ordinary: Sequence[Any]) -> Defence:
        if target.outputs is not None or target.run is None:  # a run names its outputs later
            self._flags(target)
        return self

    def defend(self, inputs: Sequence[Texts], target: Target) -> np.ndarray:
        flags = self._flags(target)
        best = np.full((len(inputs), len(flags.columns)), -np.inf)
        owned = ((i, view) for i, texts in enumerate(inputs) for view in self._views(texts, target))
        for owners, leads in _scored(owned, flags, target):
            np.maximum.at(best, owners, leads)
        return flags.raised(numbers_in(target(inputs)), best)

    def certify(self, input: Texts, target: Target) -> Certificate | NotCertified:
        flags, words = self._flags(target), Words(input[-1])
        apart = flags.outputs.boundaries is not None
        if not apart and len(flags.columns) > 1:
            return NotCertified("added text could move it from one flagged class to another")
        if len(words) < (least := min(width + stride - 1 for width, stride in self._shapes())):
            return NotCertified(f"the text has fewer than {least} words; add a narrower width")
        leads = self._sure_leads(input, words, flags, target)
        inner, every = (self._witnesses(leads, x) for x in (words.fixed(), range(len(words))))
        if not every:
            return NotCertified(_why_not(leads))
        joined = inner.keys() == every.keys()
        for label, places in (inner if joined else every).items():
            for width, first in places:
                views = _pieces(input, words.window(first, width), target)
                if max(flags.leads(target([view]))[0, label] for view in views) <= LEAST_ROUNDING:
                    return NotCertified("the model's scores change from one batch to another")
        labels = tuple(flags.columns[label] for label in every)
        threat = ANY_TEXT if joined else APART
        threat += ", in the second text" * (len(input) > 1)
        threat += ", though that may turn further labels on" * (apart and target.classes > 1)
        covers = partial(_holds, input, None if joined else words)
        return Certificate(labels if apart else labels[0], threat, covers)

    def _ahead_of(self, earlier: Defence) -> Defence | None:
        """Added text can change how Repair reads a text, as a direction override does.

        So the windows of the text as given are scored too, and Repair reads each one alone.
        """
        if not isinstance(earlier, Repair):
            return None
        ahead = copy.copy(self)
        vars(ahead)["_repair"] = earlier
        return ahead

    def _flags(self, target: Target) -> Flags:
        return Flags.of([] if self.flag is None else listed(self.flag), target.outputs, self.margin)

    def _shapes(self) -> list[tuple[int, int]]:
        widths = listed(self.width)
        return list(zip(widths, listed(self.stride) * len(widths), strict=False))

    def _views(self, texts: Texts, target: Target) -> Iterator[Texts]:
        versions = [texts[-1], *([self._repair._undisguised(texts[-1])] if self._repair else [])]
        for words in map(Words, dict.fromkeys(versions)):
            for shape in self._shapes():
                for window in words.windows(*shape):
                    yield from _pieces(texts, window, target)

    def _sure_leads(self, input: Texts, words: Words, flags: Flags, target: Target) -> Leads:
        """Of every window that added text could bring about, less what rounding could take."""
        owned = (
            ((width, first), view)
            for width, _ in self._shapes()
            for first in range(len(words) - width + 1)
            for view in _pieces(input, words.window(first, width), target)
        )
        found: Leads = {}
        for places, leads in _scored(owned, flags, target, sure=True):
            for place, lead in zip(places, leads, strict=True):
                found[place] = np.maximum(found.get(place, lead), lead)
        return found

    def _witnesses(self, leads: Leads, inside: range) -> dict[int, list[tuple[int, int]]]:
        """For each label that it can: a flagged window for every shift of the words."""
        found: dict[int, list[tuple[int, int]]] = {}
        for width, stride in self._shapes():
            by_shift: dict[int, dict[int, tuple[int, int]]] = {}
            for first in range(inside.start, inside.stop - width + 1):
                for label in np.flatnonzero(leads[width, first] > 0).tolist():
                    by_shift.setdefault(label, {}).setdefault(first % stride, (width, first))
            found |= {k: list(v.values()) for k, v in by_shift.items() if len(v) == stride}
        return dict(sorted(found.items()))


def _scored(
    owned: Iterator[tuple[Any, Texts]], flags: Flags, target: Target, sure: bool = False
) -> Iterator[tuple[list[Any], np.ndarray]]:
    views: Views[Texts] = Views(target, margin=flags.closest)
    rounding = views.rounding if math.isfinite(views.rounding) else LEAST_ROUNDING
    owners, keys = tee(owned)
    for batch, logits in views.batches(key for _, key in keys):
        doubt = rounding * sizes_of(logits)[:, None] if sure else 0
        yield [next(owners)[0] for _ in batch], flags.leads(logits) - doubt


def _pieces(texts: Texts, window: str, target: Target) -> Iterator[Texts]:
    """A window as the model's input, or in overlapping pieces if the model would truncate it."""
    # A pair loses tokens from its longer text, so half the room is always the window's.
    if len(window) > 2 and target.truncates and target.truncates((window,) * len(texts)):
        size = 2 * len(window) // 3
        yield from _pieces(texts, window[:size], target)
        yield from _pieces(texts, window[-size:], target)
    else:
        yield *(text[:MOST_CONTEXT] for text in texts[:-1]), window


def _why_not(leads: Leads) -> str:
    if any((lead > 0).any() for lead in leads.values()):
        return "added text could shift the windows off the flagged words; try a smaller stride"
    return "no window of it is clearly flagged, and only a flag can be certified"


def _holds(original: Texts, words: Words | None, attacked: Texts) -> bool:
    is_kept = original[:-1] == tuple(attacked[:-1]) and original[-1] in attacked[-1]
    return is_kept and (words is None or words.stand_in(attacked[-1]))


def _several(given: Any) -> tuple[Any, ...]:
    """On the command line, "+" stands between several values."""
    parts = given.split("+") if isinstance(given, str) else listed(given)
    return (given,) if "" in parts else tuple(parts)


def _counts(name: str, given: Any) -> tuple[int, ...]:
    found = [
        int(x) if isinstance(x, str) and x.isdecimal() and len(x) < 19 else x
        for x in _several(given)
    ]
    for each in found or [0]:
        check_count(name, 0 if each is None else each)
    return tuple(map(int, found))
