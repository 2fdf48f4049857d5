import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from proattention.training import Result
from tests.evaluation import fakes
from tests.evaluation.image.fakes import write_folders
from tests.training.samples import NO_DROPOUT, bert, distance, save_vit, train
from tests.training.two_processes import SHARED, WITHOUT_CHANCE

LOOPBACK = "127.0.0.1"


def launch(*arguments):
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        port = probe.getsockname()[1]
    # accelerate starts local processes only under --multi_gpu, even where they will use the CPU.
    command = (
        f"-m accelerate.commands.launch --multi_gpu --num_processes 2 --main_process_ip {LOOPBACK}"
    )
    interface = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    subprocess.run(
        [sys.executable, *command.split(), "--main_process_port", str(port), *map(str, arguments)],
        cwd=Path(__file__).parents[2],
        env=os.environ | interface | {"OMP_NUM_THREADS": "1"},
        timeout=600,
        check=True,
    )


@pytest.mark.integration
def test_two_processes_train_the_model_that_one_does(tmp_path):
    model = bert(**NO_DROPOUT, initializer_range=0.1)
    model.load_state_dict(fakes.classifier().state_dict())
    fakes.save(model, tmp_path / "model")
    save_vit(tmp_path / "vit")
    write_folders(tmp_path / "photos", 18)
    launch("-m", "tests.training.two_processes", tmp_path)

    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1))
    assert first == second
    assert {state[0] for state in first.values()} == {2}
    assert first["resumed"] == first["ta-vat"]
    for name, options in WITHOUT_CHANCE.items():
        alone = train(tmp_path / "model", tmp_path / f"{name}-alone", **SHARED, **options)
        together = Result.load(tmp_path / name)
        assert distance(alone, together) < 5e-5, name  # a step moves a weight by up to 1e-3
        for ours, theirs in zip(alone.epochs, together.epochs, strict=True):
            assert ours | {"seconds": 0} == pytest.approx(theirs | {"seconds": 0}, rel=1e-3), name
    assert Result.load(tmp_path / "augment").epochs[1]["added"] > 3


def test_sharding_is_refused(untrained, tmp_path, monkeypatch):
    monkeypatch.setenv("ACCELERATE_USE_FSDP", "true")
    with pytest.raises(ValueError, match="no FSDP"):
        train(untrained, tmp_path)
