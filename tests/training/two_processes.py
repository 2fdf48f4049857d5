"""Started by `accelerate launch`: trains in each of the ways that test_processes compares."""

import json
import os
import sys
from pathlib import Path

import pytest

from proattention._models.modules import fingerprint
from proattention.training import _session
from tests.evaluation import fakes
from tests.training.samples import interrupt_after, train

# 17 rows end in a batch of one, which leaves the second process idle.
SHARED = {"data": fakes.reviews(20), "held_out": 0.15, "epochs": 2, "learning_rate": 1e-3}
WITHOUT_CHANCE = {
    "plain": {"accumulate": 2},
    "freelb": {"method": "freelb", "initial_size": 0, "attack_steps": 3, "accumulate": 2},
    "pgd": {"method": "pgd", "initial_size": 0, "attack_steps": 2, "penalty": "l1"},
    "ta-vat": {"method": "ta-vat", "initial_size": 1e-6},
    "augment": {"method": "augment"},
}


def main(folder):
    model, states, summarise = folder / "model", {}, _session._summary

    def noting(run, settings):
        tensors = [float(tensor.abs().sum()) for tensor in run.method.tensors().values()]
        states[run.request.out.name] = [run.processes.size, fingerprint(run.data.model), *tensors]
        return summarise(run, settings)

    _session._summary = noting
    for name, options in (
        WITHOUT_CHANCE | {m: {"method": m} for m in ("mixada", "hotflip")}
    ).items():
        train(model, folder / name, **SHARED, **options)
    options = SHARED | WITHOUT_CHANCE["ta-vat"] | {"checkpoint_minutes": 0}
    with pytest.MonkeyPatch.context() as patch:
        interrupt_after(patch, 2)
        with pytest.raises(KeyboardInterrupt):
            train(model, folder / "resumed", **options)
    train(model, folder / "resumed", **options)
    train(
        folder / "vit",
        folder / "images",
        folder / "photos",
        method="pgd",
        attention="token-pooling",
    )
    del states["images"]  # each process has batch statistics of its own
    with pytest.raises(ValueError, match="other settings"):
        train(model, folder / "plain")
    (folder / f"{os.environ['RANK']}.json").write_text(json.dumps(states))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
