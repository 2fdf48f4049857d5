"""Every table runs, and the docs show what the stored results say."""

import pytest

from benchmarks.paper import frame, show
from benchmarks.paper.__main__ import main
from benchmarks.paper.contest import PLAIN, check_it_learnt


@pytest.mark.parametrize("table", frame.TABLES)
def test_the_docs_show_the_stored_results(table):
    blocks = frame.table_named(table).render(frame.stored(table))
    for path, text in show.pages(blocks).items():
        assert path.read_text(encoding="utf-8") == text, "run `python -m benchmarks.paper docs`"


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
