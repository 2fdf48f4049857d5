import pytest

from proattention.tuning import _method


@pytest.fixture(autouse=True, scope="module")
def brief_search():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_method, "TRIALS", 1)
        patch.setattr(_method, "FINALISTS", 1)
        yield
