import pytest

from proattention.evaluation.llm import _measures


@pytest.fixture(autouse=True)
def _brief_timings(monkeypatch):
    monkeypatch.setattr(_measures, "TIMED_TOKENS", 1)
