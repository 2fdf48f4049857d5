"""Align another model's classes with those of the run."""

from collections.abc import Iterable, Sequence

from .._data import LabelMatch
from .._data.label_map import class_key, find_class, has_names
from .._data.names import listing, quote
from .._support.errors import InputError

Groups = Sequence[Sequence[int]]


def align_classes(
    theirs: Sequence[str], ours: Sequence[str], match: LabelMatch
) -> tuple[Groups, bool]:
    """The other model's outputs for each class of the run, and whether that is a guess.

    `ours` names the outputs of the run's own model.
    """
    if not _are_unnamed(theirs):
        if list(theirs) == list(ours):
            return match.groups, False
        by_model = [[ours[output] for output in group] for group in match.groups]
        by_data: list[list[str]] = [[] for _ in match.groups]
        for label, index in match.mapping.items():
            by_data[index].append(label)
        for names in (by_model, by_data) if has_names(ours) else (by_data,):
            if groups := _by_name(names, theirs):
                return groups, False
    if len(theirs) != len(ours) or (has_names(theirs) and has_names(ours)):
        raise InputError(
            f"its classes ({listing(list(theirs))}) match neither the model's "
            f"({listing(list(ours))}) nor the data's labels. If they are the same classes, rename "
            "them in id2label in its config.json."
        )
    return match.groups, True


def _by_name(names: Iterable[Sequence[str]], classes: Sequence[str]) -> Groups | None:
    """None unless each of the classes is in exactly one group."""
    places = {class_key(name): place for place, name in enumerate(classes)}
    groups = [[places.get(class_key(name), -1) for name in group] for group in names]
    used = sorted(place for group in groups for place in group)
    return groups if all(groups) and used == list(range(len(classes))) else None


def align_outputs(wanted: Sequence[str], theirs: Sequence[str], ours: Sequence[str]) -> list[int]:
    """Where outputs do not compete: the other model's for these of ours. It may have more."""
    found = [find_class(name, theirs) for name in wanted]
    if None not in found:
        return [index for index in found if index is not None]
    if _are_unnamed(theirs) and len(theirs) == len(ours):
        return [ours.index(name) for name in wanted]
    raise InputError(f"its outputs ({listing(theirs)}) lack {quote(wanted[found.index(None)])}")


def _are_unnamed(outputs: Sequence[str]) -> bool:
    return all(class_key(name) == f"label{i}" for i, name in enumerate(outputs))
