"""Plain, the paper's MCP and tuned settings on one set of weights: the form of two tables."""

from .comparison import MCP, PLAIN, accuracy_of, compare, conditions, gain_of
from .tasks import rows_of
from .text_models import fine_tuned, tuned

TUNED = "tuned"
UNTUNED_HEADER = ("Accuracy in %", "Plain", "MCP", "MCP's gain")
HEADER = (*UNTUNED_HEADER, "Tuned", "Tuned's gain")


def scored_rows(job, task, attacks):
    """A task without attacks is scored on all its rows."""
    return rows_of(job, task).test[: job.pick(4, 100, 1000) if attacks else None]


def measure(job, backbone, task, attacks, minutes, trained_on=None):
    """`minutes` is for tuning at the quick size."""
    weights = fine_tuned(job, backbone, trained_on or task)
    rows = scored_rows(job, task, attacks)
    tuning = tuned(job, weights, trained_on or task, job.pick(None, minutes, 15))
    return compare_tuned(job, weights, tuning, rows, attacks or "none")


def compare_tuned(job, weights, tuning, rows, attacks, others=None, limits=None):
    """With what `tuned` returned beside the others. If that is the plain model, it runs once."""
    config, about = tuning
    baselines = (others or {}) | ({TUNED: config} if about["chosen"] else {})
    result = compare(job, weights, rows, attacks, baselines, limits)
    result["right"].setdefault(TUNED, result["right"][PLAIN])
    result["setup"]["tuning"] = about
    return result


def lines(title, result, measures, defences=(MCP, TUNED)):
    """A table's rows for one result, which may be None. `measures` maps keys to their titles."""
    right = result["right"] if result else {}
    first = f"{title}, n = {result['n']}" if result else title
    for index, (key, name) in enumerate(measures.items()):
        cells = [cell(right, each, key) for each in defences for cell in (accuracy_of, gain_of)]
        yield ["" if index else first, name, accuracy_of(right, PLAIN, key), *cells]


def tuning_notes(results):
    unchanged = [name for name, each in results.items() if not each["setup"]["tuning"]["chosen"]]
    notes = [conditions(results)]
    if unchanged:
        notes.append(
            f"The tuner found no gain, and kept plain attention, in: {', '.join(unchanged)}."
        )
    return "\n".join(notes)
