import pytest

from tests.evaluation import fakes
from tests.evaluation.image.fakes import write_folders
from tests.training import samples


@pytest.fixture(scope="session")
def untrained(tmp_path_factory):
    return fakes.save(samples.bert(num_hidden_layers=2), tmp_path_factory.mktemp("untrained"))


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """Attacks succeed on this one: see `fakes.review`."""
    return fakes.save(fakes.classifier(), tmp_path_factory.mktemp("trained"))


@pytest.fixture(scope="session")
def vit(tmp_path_factory):
    return samples.save_vit(tmp_path_factory.mktemp("vit"))


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    return write_folders(tmp_path_factory.mktemp("photos"), 18)
