import pytest

from proattention._tasks.graph import splits


@pytest.fixture(autouse=True, scope="module")
def brief_training():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(splits, "EPOCHS", 12)
        yield
