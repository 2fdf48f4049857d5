"""The defences that take the place of a model's attention: ours, and other people's."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from torch import nn

from .._adapters.install import install_attention, uninstall
from .._config import SETTING_NAMES, Config, with_settings
from .._penalties import PENALTIES, named_penalty
from .._rivals.attentions import ATTENTIONS
from .._rivals.catalogue import rival_of, title_of
from .._rivals.swap import swap_attention, unswap_attention
from .._settings import PenaltyLike
from .._support.errors import InputError
from .._support.files import Record
from .._support.kinds import IMAGES, KINDS, TEXT
from ._protocol import Defence


@dataclass(frozen=True)
class ProAttention(Defence):
    """`settings` are the other arguments of `robustify`. Its state is kept in the layers."""

    penalty: PenaltyLike | Config | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)

    name = "attention"
    inputs = KINDS
    covers = "false edges in a graph, and attacks that were made for another model"
    does_not_cover = "an attacker who can query this model with texts or images"

    def attach(self, model: nn.Module) -> None:
        if (rival := rival_of(model) or "") in ATTENTIONS:
            raise InputError(
                f"this model has {title_of(rival)}, which ProAttention cannot be added to. "
                "Evaluate it with --defence none, or beside an ordinary model as a --baseline."
            )
        install_attention(model, self.penalty, **self.settings)

    def detach(self, model: nn.Module) -> None:
        uninstall(model)

    def to_dict(self) -> Record:
        config = self.penalty if isinstance(self.penalty, Config) else Config(self.penalty)
        rest = dict(self.settings)
        config = replace(config, layers=rest.pop("layers", config.layers))
        return {"name": self.name, "config": with_settings(config, **rest).to_dict()}


def named_attention(config: Any = None, **settings: Any) -> ProAttention:
    """From the command line's words. `config` is a file of settings, or what one holds."""
    parameters = {name: settings.pop(name) for name in ("gamma", "delta") if name in settings}
    penalty = settings.pop("penalty", None)
    if config is not None:
        if penalty is not None or parameters:
            raise InputError("--config holds the penalty; leave out --penalty, --gamma and --delta")
        is_stored = isinstance(config, Mapping)
        penalty = Config.from_dict(config) if is_stored else Config.load(str(config))
    elif penalty is not None:
        penalty = named_penalty(penalty, **parameters)
    elif parameters:  # only one penalty takes exactly these parameters
        kind = next(k for k in PENALTIES.values() if {*k.__match_args__} == {*parameters})
        penalty = named_penalty(kind.name, **parameters)
    if unknown := sorted(settings.keys() - {*SETTING_NAMES, "layers"}):
        known = ", ".join(["gamma", "delta", *SETTING_NAMES, "layers", "config"])
        raise InputError(f"attention has no setting {unknown[0]!r:.60}; choose from {known}")
    return ProAttention(penalty, settings)


@dataclass(frozen=True)
class SwappedAttention(Defence):
    """A rival's attention, on weights that were trained with the ordinary one."""

    name: str

    inputs = (TEXT, IMAGES)
    covers = "nothing that we could measure; its authors train with it"
    does_not_cover = "an attacker who can query this model"

    @property
    def random(self) -> bool:  # type: ignore[override]
        return ATTENTIONS[self.name].random

    def attach(self, model: nn.Module) -> None:
        swap_attention(model, self.name)

    def detach(self, model: nn.Module) -> None:
        unswap_attention(model)
