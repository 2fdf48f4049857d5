import pytest

from proattention.attacks import _registry as attacks
from proattention.defences import _registry as defences
from tests.contracts.models import run_the_manuals_examples


@pytest.fixture(autouse=True)
def own(monkeypatch):
    """The manual's defence and attack, which are defined outside the package and registered."""
    monkeypatch.setattr(attacks, "ATTACKS", list(attacks.ATTACKS))
    before = dict(defences.DEFENCES)
    yield run_the_manuals_examples()
    defences.DEFENCES.clear()
    defences.DEFENCES.update(before)
