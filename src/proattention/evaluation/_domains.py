"""Tell what kind of input a run is about, and hand it to that domain."""

import dataclasses
import importlib
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from .._errors import InputError
from ._request import Request
from ._task import Study


class Domain(NamedTuple):
    name: str
    module: str  # has `open_study(request)`; imported on demand, as it may need an extra
    options: tuple[str, ...]  # the arguments of `evaluate` that not every domain takes


_TABLES = ("label_column", "label_map", "split", "encoding")
TEXT = Domain(
    "text",
    "._text",
    (
        *_TABLES, "subset", "text_columns", "tokenizer", "max_length", "limits", "resources",
        "max_queries",
    ),
)  # fmt: skip
DOMAINS = (TEXT,)


def recognise(model: Any, data: Any) -> Domain:
    return TEXT


def open_study(request: Request) -> AbstractContextManager[Study]:
    """Inside the block the model is borrowed and defended, and the study can be run."""
    domain = recognise(request.model, request.data)
    for name, value in request.options.items():
        if name not in domain.options:
            _refuse(name, value, domain)
    return importlib.import_module(domain.module, __package__).open_study(request)


def given_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out the arguments that ask for nothing."""
    return {name: value for name, value in options.items() if any(_asked_for(name, value))}


def _asked_for(name: str, value: Any) -> Iterator[str]:
    """The names that a user knows a value by: a `Limits` stands for the fields set in it."""
    if dataclasses.is_dataclass(value):
        fields = dataclasses.fields(value)
        yield from (field.name for field in fields if getattr(value, field.name) != field.default)
    elif value is not None and not (isinstance(value, (list, tuple)) and not value):
        yield name


def _refuse(name: str, value: Any, domain: Domain) -> None:
    flag = next(_asked_for(name, value)).replace("text_columns", "text_column").replace("_", "-")
    owners = " and ".join(other.name for other in DOMAINS if name in other.options)
    raise InputError(f"--{flag} is for {owners}, but this run is on {domain.name}; leave it out")
