import pytest

from proattention._tasks.quality import measures as _measures


@pytest.fixture(autouse=True)
def _brief_timings(monkeypatch):
    monkeypatch.setattr(_measures, "TIMED_TOKENS", 1)
