import pytest

from proattention._tasks.quality import measures


@pytest.fixture(autouse=True)
def _brief_timings(monkeypatch):
    monkeypatch.setattr(measures, "TIMED_TOKENS", 1)
