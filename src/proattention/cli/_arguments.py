"""Make a function's arguments of the flags that were given."""

import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from .._config import MAX_SELECTORS, Config, with_settings
from .._runs.options import ADJUSTMENTS, PARTS
from .._support.errors import InputError
from ..attacks.text import Limits, Resources
from ..defences._attention import named_attention


def as_arguments(given: dict[str, Any], takes: Collection[str]) -> dict[str, Any]:
    def parts(names: Iterable[str]) -> dict[str, Any]:
        return {name: given.pop(name) for name in names if name in given}

    for name, kind in (("limits", Limits), ("resources", Resources)):
        if values := parts(each for each in PARTS[name] if each not in takes):
            given[name] = kind(**values)
    if "layers" in given:
        given["layers"] = list(_layers(given["layers"]))
    adjustments, penalty = parts(ADJUSTMENTS), named_attention(**parts(PARTS["penalty"])).penalty
    if adjustments:
        config = penalty if isinstance(penalty, Config) else Config(penalty)
        penalty = with_settings(config, **adjustments)
    return given if penalty is None else given | {"penalty": penalty}


def _layers(listed: str) -> Iterator[int | str]:
    for item in map(str.strip, listed.split(",")):
        if span := re.fullmatch(r"([0-9]{1,9})-([0-9]{1,9})", item):
            first, last = map(int, span.groups())
            if not first <= last < MAX_SELECTORS:
                raise InputError(f"--layers {item} is not a range of layers such as 0-2")
            yield from range(first, last + 1)
        else:
            yield int(item) if re.fullmatch(r"-?[0-9]{1,9}", item) else item
