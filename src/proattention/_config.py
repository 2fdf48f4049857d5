"""`Config`: which attention layers are defended and how, in a form that saves as JSON."""

import dataclasses
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from fnmatch import fnmatchcase
from numbers import Integral
from pathlib import Path
from typing import Any, Self

from ._penalties import FunctionPenalty, Penalty, PerHead, named_penalty
from ._settings import NEUTRAL, Backend, Gradient, PenaltyLike, Settings
from ._support.errors import InputError
from ._support.files import expanded, read_json, save_text

FORMAT = 1
FILE_NAME = "proattention.json"
SAVED_KEY = "proattention"  # the entry in a saved model's config.json
MAX_SELECTORS = 100_000
SETTING_NAMES = tuple(each.name for each in dataclasses.fields(Settings) if each.init)

Selector = int | str
Selectors = Selector | Iterable[Selector]


@dataclass(frozen=True)
class Config:
    """The settings of a whole model. Bad values raise on construction.

    Args:
        penalty: A penalty, its name, a list with one per head, or a function `w(r)`. None leaves
            the choice to `robustify`, whose default may change between releases.
        steps, step_size, temperature, output_gain, damping, gradient, backend: As in `attention`.
        layers: The layers to defend: row numbers of `status`, or globs of module paths. None is
            all that can be reached.
        overrides: Other settings for some of those layers, as in `{0: {"steps": 1}}`. Where
            several entries match a layer, the later wins.
    """

    penalty: PenaltyLike | None = None
    _: KW_ONLY
    steps: int = 3
    step_size: PerHead = 1.0
    temperature: PerHead = 1.0
    output_gain: PerHead = 1.0
    damping: PerHead = 0.0
    gradient: Gradient = "exact"
    backend: Backend = "auto"
    layers: Selectors | None = None
    overrides: Mapping[Selector, Mapping[str, Any]] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        shared = _checked(self._shared())
        for name, value in shared.items():
            object.__setattr__(self, name, value)
        if self.layers is not None:
            object.__setattr__(self, "layers", _selectors(self.layers))
        if not isinstance(self.overrides, Mapping):
            raise InputError(f"overrides must map layers to settings; got {self.overrides!r}")
        overrides = {_selector(key): _checked(value) for key, value in self.overrides.items()}
        for changes in overrides.values():
            Settings(**shared | changes)
        object.__setattr__(self, "overrides", overrides)

    def _shared(self) -> dict[str, Any]:
        shared = {name: getattr(self, name) for name in SETTING_NAMES}
        if self.penalty is None:
            del shared["penalty"]
        return shared

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON data, as `save` writes it."""
        shared = {name: each for name, each in self._shared().items() if each != NEUTRAL.get(name)}
        return {
            "format": FORMAT,
            "penalty": None,
            **_to_json(shared),
            "layers": None if self.layers is None else list(_selectors(self.layers)),
            "overrides": [{"layer": key, **_to_json(new)} for key, new in self.overrides.items()],
        }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """The inverse of `to_dict`. An entry that this release does not know raises."""
        if not isinstance(data, Mapping) or "format" not in data:
            raise InputError('not a proattention config: it has no "format" entry')
        if data["format"] != FORMAT:
            raise InputError(
                f"the config has format {data['format']!r}, but this release reads format "
                f"{FORMAT}; upgrade proattention"
            )
        _check_names(data, ("format", *SETTING_NAMES, "layers", "overrides"))
        shared = _from_json({name: data[name] for name in SETTING_NAMES if name in data})
        overrides = _overrides_from_json(data.get("overrides", []))
        return cls(**shared, layers=data.get("layers"), overrides=overrides)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a JSON file, or proattention.json inside an existing folder."""
        check_storable(self)
        target = Path(path).expanduser()
        target = (target / FILE_NAME if target.is_dir() else target).resolve()
        save_text(target, json.dumps(self.to_dict(), indent=2) + "\n", "the config")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file that `save` wrote, a folder holding one, or a saved defended model."""
        source = Path(expanded(path))
        if os.path.isdir(source):  # noqa: PTH112 (Path's raises for an overlong name)
            saved_model = (source / "config.json").exists() and not (source / FILE_NAME).exists()
            source /= "config.json" if saved_model else FILE_NAME
        data = read_json(source)
        try:
            return cls.from_dict(data.get(SAVED_KEY, data) if isinstance(data, dict) else data)
        except InputError as error:
            raise InputError(f"{source}: {error}") from None


def check_storable(config: Config | None) -> None:
    """Raise if a file of these settings could not be opened again."""
    if config is not None:
        Config.from_dict(config.to_dict())


def with_settings(config: Config, **settings: Any) -> Config:
    """The config with these settings in every layer, also where an override had its own."""
    overrides = {
        selector: {name: value for name, value in override.items() if name not in settings}
        for selector, override in config.overrides.items()
    }
    return dataclasses.replace(config, **settings, overrides=overrides)


def with_layers(config: Config, layers: Selectors, names: Sequence[str]) -> Config:
    """The config for these of the named layers, without the overrides for the others."""
    config = dataclasses.replace(config, layers=layers)
    selected = _selected(config, names)
    overrides = {
        selector: override
        for selector, override in config.overrides.items()
        if selected.intersection(_matches(selector, names))
    }
    return dataclasses.replace(config, overrides=overrides)


def settings_by_layer(config: Config, names: Sequence[str]) -> list[Settings | None]:
    """The settings of each named layer; None where it stays plain."""
    selected = _selected(config, names)
    changes: dict[int, dict[str, Any]] = {row: {} for row in selected}
    for selector, override in config.overrides.items():
        rows = selected.intersection(_matches(selector, names))
        if not rows:
            raise InputError(f"the override for {selector!r} matches none of the chosen layers")
        for row in rows:
            changes[row].update(override)
    shared = config._shared()
    return [
        Settings(**shared | changes[row]) if row in selected else None for row in range(len(names))
    ]


def config_from_layers(layers: Mapping[str, Settings | None]) -> Config:
    """The inverse of `settings_by_layer`. At least one layer must have settings."""
    chosen = {name: settings for name, settings in layers.items() if settings is not None}
    shared = {}
    for key in SETTING_NAMES:
        values = [getattr(settings, key) for settings in chosen.values()]
        # Per-head values of different layers need not combine, so they are never shared
        # unless all layers agree.
        if len(set(values)) == 1:
            shared[key] = values[0]
    overrides = {
        name: {key: getattr(settings, key) for key in SETTING_NAMES if key not in shared}
        for name, settings in chosen.items()
    }
    return Config(
        **shared,
        layers=None if len(chosen) == len(layers) else tuple(chosen),
        overrides={name: changes for name, changes in overrides.items() if changes},
    )


def _selected(config: Config, names: Sequence[str]) -> set[int]:
    if config.layers is None:
        return set(range(len(names)))
    return {row for each in _selectors(config.layers) for row in _matches(each, names)}


def _matches(selector: Selector, names: Sequence[str]) -> list[int]:
    """The rows that a selector means. Raises if there is none."""
    if isinstance(selector, int):
        if not -len(names) <= selector < len(names):
            raise InputError(
                f"there is no attention layer {selector}: the model has {len(names)}, numbered "
                "from 0 as status(model) lists them"
            )
        return [selector % len(names)]
    if selector in names:
        return [names.index(selector)]
    # The second round forgives a wrapper's prefix, such as PEFT's or torch.compile's.
    for glob in (selector, f"*.{selector}"):
        rows = [row for row, name in enumerate(names) if fnmatchcase(name, glob)]
        if rows and not any(wildcard in selector for wildcard in "*?["):
            return rows
        inside = [row for row, name in enumerate(names) if fnmatchcase(name, f"{glob}[.#]*")]
        if rows or inside:
            return sorted({*rows, *inside})
    raise InputError(
        f"{selector!r} matches no attention layer; their paths run from {names[0]!r} to "
        f"{names[-1]!r}, as status(model) lists them"
    )


def _selector(given: Any) -> Selector:
    if isinstance(given, str):
        return given
    if isinstance(given, Integral) and not isinstance(given, bool):
        return int(given)
    raise InputError(f"a layer is given by its number or a glob of its module path; got {given!r}")


def _selectors(given: Any) -> tuple[Selector, ...]:
    if hasattr(given, "tolist"):
        given = given.tolist()
    if isinstance(given, (str, bytes, Mapping)) or not isinstance(given, Iterable):
        return (_selector(given),)
    selectors = tuple(
        _selector(each) for _, each in zip(range(MAX_SELECTORS + 1), given, strict=False)
    )
    if not 0 < len(selectors) <= MAX_SELECTORS:
        raise InputError(f"layers must name from 1 to {MAX_SELECTORS:,} layers; None means all")
    return selectors


def _check_names(given: Iterable[Any], known: Sequence[str]) -> None:
    for name in given:
        if name not in known:
            raise InputError(f"unknown setting {name!r}; choose from {', '.join(known)}")


def _checked(changes: Any) -> dict[str, Any]:
    if not isinstance(changes, Mapping):
        raise InputError(f"an override must be settings such as {{'steps': 1}}; got {changes!r}")
    _check_names(changes, SETTING_NAMES)
    settings = Settings(**changes)
    return {name: getattr(settings, name) for name in changes}


def _to_json(value: Any) -> Any:
    if isinstance(value, FunctionPenalty):
        return value.to_dict()
    if isinstance(value, Penalty):
        return {"name": value.name, **_to_json(vars(value))}
    if isinstance(value, Mapping):
        return {name: _to_json(each) for name, each in value.items()}
    return [_to_json(each) for each in value] if isinstance(value, tuple) else value


def _from_json(settings: Mapping[str, Any]) -> dict[str, Any]:
    def penalty(given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        parameters = dict(given)
        return named_penalty(parameters.pop("name", None), **parameters)

    if "penalty" not in settings:
        return dict(settings)
    given = settings["penalty"]
    built = [penalty(each) for each in given] if isinstance(given, list) else penalty(given)
    return {**settings, "penalty": built}


def _overrides_from_json(entries: Any) -> dict[Selector, dict[str, Any]]:
    if not isinstance(entries, list) or not all(
        isinstance(entry, Mapping) and "layer" in entry for entry in entries
    ):
        raise InputError('overrides must be a list of entries such as {"layer": 0, "steps": 1}')
    overrides: dict[Selector, dict[str, Any]] = {}
    for entry in entries:
        changes = _from_json(entry)
        selector = _selector(changes.pop("layer"))
        if selector in overrides:
            raise InputError(f"overrides has two entries for the layer {selector!r}")
        overrides[selector] = changes
    return overrides
