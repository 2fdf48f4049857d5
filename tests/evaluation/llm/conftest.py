import pytest

from proattention._tasks.quality import check


@pytest.fixture(autouse=True)
def _brief_timings(monkeypatch):
    monkeypatch.setattr(check, "TIMED_TOKENS", 1)
