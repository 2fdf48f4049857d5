"""Every table runs, and the docs show what the stored results say."""

import re

import pytest

from benchmarks.paper import frame, pages
from benchmarks.paper.__main__ import main
from benchmarks.paper.comparison import PLAIN, check_it_learnt


def test_the_docs_show_the_stored_results():
    for path, text in pages.texts().items():
        # A figure's ids are hashes that differ between versions of NumPy.
        stored, new = (
            re.sub(r"\b[mp][0-9a-f]{10}\b", "", x) for x in (path.read_text("utf-8"), text)
        )
        assert stored == new, "run `python -m benchmarks.paper docs`"


def test_a_model_with_one_answer_gets_no_figures():
    yes, no = ({"clean": {PLAIN: {"prediction": answer}}} for answer in ("yes", "no"))
    check_it_learnt([yes, no])
    with pytest.raises(ValueError, match="one answer"):
        check_it_learnt([yes, yes])


@pytest.mark.slow
@pytest.mark.parametrize("table", frame.TABLES)
def test_every_cell_runs_at_the_tiny_size(table, tmp_path):
    main(["run", table, "--size", "tiny", "--work", str(tmp_path)])
    results = frame.load(frame.results_folder(table, "tiny", tmp_path))
    assert set(results) == {cell.name for cell in frame.table_named(table).cells("tiny")}
    assert str(tmp_path) not in str(results)


def test_a_stored_result_is_called_one(tmp_path, capsys):
    main(["run", "convergence", "--work", str(tmp_path)])
    assert "was stored already" in capsys.readouterr().out
