import pytest

from proattention._tasks.graph import training as _training


@pytest.fixture(autouse=True, scope="module")
def brief_training():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_training, "EPOCHS", 12)
        yield
