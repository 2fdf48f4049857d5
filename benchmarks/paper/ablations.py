"""The paper's setting with one thing changed, and under other attack budgets."""

from dataclasses import replace
from functools import partial

import proattention as pa

from ..tuning.setups import LIMITS
from . import show
from .chart import line_chart
from .comparison import FIGURES, MCP, PLAIN, compare, figures_of, titled, with_gain
from .frame import Cell
from .rivals import PAPER, TASK, base_model
from .tasks import rows_of
from .text_models import MIXED_ATTACK, PAPERS_MCP, opened

PENALTIES = {"l1": pa.L1(), "Huber": pa.Huber(4), "Huber-MCP": pa.HuberMCP(1, 4)}
GAMMAS, THIRDS = (2, 3, 6), ("first", "middle", "last")
STEPS = {0: PLAIN, 1: "1 step", 2: "2 steps", 3: MCP, 4: "4 steps", 5: "5 steps", 6: "6 steps"}
BUDGETS = (3, 10, 15, 30)  # % of the words
CHANGED_STEPS = {steps: name for steps, name in STEPS.items() if name not in (PLAIN, MCP)}


def variants(layers):
    """The changes to the paper's setting, by name, for a model of this depth."""
    third = layers // 3
    return {
        **{name: {"penalty": penalty} for name, penalty in PENALTIES.items()},
        **{f"gamma {gamma}": {"penalty": pa.MCP(gamma)} for gamma in GAMMAS},
        **{name: {"steps": steps} for steps, name in CHANGED_STEPS.items()},
        **{
            f"{name} third of the layers": {"layers": range(index * third, (index + 1) * third)}
            for index, name in enumerate(THIRDS)
        },
    }


def attack(job, baselines=(), limits=LIMITS):
    rows = rows_of(job, TASK).test[: job.pick(2, 100, 1000)]
    return compare(job, base_model(job, 0), rows, MIXED_ATTACK, baselines, limits)


def settings(job):
    depth = opened(job, base_model(job, 0))[0].config.num_hidden_layers
    return attack(job, {name: replace(PAPERS_MCP, **new) for name, new in variants(depth).items()})


def cells(size):
    limits = {each: replace(LIMITS, max_words_changed=each / 100) for each in BUDGETS}
    budgets = [Cell(f"budget-{each}", partial(attack, limits=limits[each])) for each in BUDGETS]
    return [Cell("settings", settings), *budgets]


def render(results):
    return _by_setting(results) | _by_budget(results)


def _by_setting(results):
    right = results["settings"]["right"]
    titles = {PLAIN: "Plain", MCP: "**MCP, gamma 4, 3 steps, all layers**"}
    paper = PAPER | {"l1": "94.2, 23.8", "Huber": "94.2, 24.2"}
    rows = [
        [titled(titles.get(name, name), paper.get(name)), *figures_of(right, name)]
        for name in (*titles, *variants(len(THIRDS)))
    ]
    table = show.table([f"n = {results['settings']['n']}", *FIGURES], rows)
    series = {
        measure: [_point(steps, right[name][measure]) for steps, name in STEPS.items()]
        for measure in ("clean", "transfer", "direct", "worst")
    }
    return _blocks("steps", "Steps of MCP", table, series)


def _by_budget(results):
    rows, series, right = [], {}, {}
    for budget in BUDGETS:
        result, cells = results[f"budget-{budget}"], []
        right = _with_smaller(result["right"], right)
        for measure in ("direct", "worst"):
            for name, title in ((PLAIN, "plain"), (MCP, "MCP")):
                cells.append(with_gain(right, name, measure))
                line = series.setdefault(f"{title}, {measure}", [_point(0, right[name]["clean"])])
                line.append(_point(budget, right[name][measure]))
        rows.append([f"{budget}%", result["n"], *cells])
    header = [f"{x}, {y}" for y in ("direct", "worst case") for x in ("Plain", "MCP")]
    table = show.table(["Words changed", "n", *header], rows)
    return _blocks("budget", "Words that may change, %", table, series)


def _with_smaller(right, smaller):
    """A row that fell within a smaller budget has fallen within this one."""

    def worst(name):
        both = zip(right[name]["worst"], smaller.get(name, right[name])["worst"], strict=True)
        return show.marks(marks == ("1", "1") for marks in both)

    return {name: measures | {"worst": worst(name)} for name, measures in right.items()}


def _point(x, marks):
    return (x, *(100 * value for value in show.accuracy(marks)))


def _blocks(name, x_label, table, series):
    file = f"accuracy-by-{name}.svg"
    picture = f"![Accuracy by {name}, with 95% intervals](figures/{file})"
    chart = line_chart(series, x_label, "Accuracy, %")
    return {f"ablation-{name}": f"{table}\n\n{picture}", file: chart}
