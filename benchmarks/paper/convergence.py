"""How far each step lowers the objective on real activations: reweighting and gradient descent."""

import math
from functools import partial

import torch

import proattention as pa
from proattention._adapters.probes import watching
from proattention._ops.call import coefficient_table
from proattention._ops.estimator import distances, lift, normalise, step, trust
from proattention._penalties import EPS
from proattention._reports.intervals import ratio
from proattention._settings import Settings

from . import chart, show
from .frame import Cell
from .tasks import rows_of
from .text_models import fine_tuned

STEPS, LONG_RUN = 8, 60
SHOWN_STEPS = (1, 2, 3, 5, 8)
RATES = [2 ** (half / 2) for half in range(-8, 14)]
PENALTIES = {
    "l1": ("l1", pa.L1()), "huber": ("Huber", pa.Huber(delta=4)), "mcp": ("MCP", pa.MCP(gamma=4)),
    "huber-mcp": ("Huber-MCP", pa.HuberMCP(delta=1, gamma=4)),
}  # fmt: skip
METHODS = {"irls": "IRLS", "by_head": "descent, rate by head", "one_rate": "descent, one rate"}
DRAWN = ("l1", "huber", "mcp")


def cells(size):
    return [Cell("distilbert-sst2", measure)]


@torch.no_grad()
def measure(job):
    from proattention._loading.models import open_classifier

    weights = fine_tuned(job, "distilbert", "sst2")
    model, tokenizer = open_classifier(weights.source, None)
    model.eval().to(job.device)
    queries, generator = job.pick(1, 4, 64), torch.Generator().manual_seed(0)
    rows = rows_of(job, "sst2").test[: job.pick(4, 100, 1000)]
    gaps = {name: [] for name in PENALTIES}
    for texts, _ in rows:
        inputs = tokenizer(texts, return_tensors="pt").to(job.device)
        attention, values = _activations(model, inputs)
        chosen = torch.randperm(attention.shape[1], generator=generator)[:queries]
        for name, (_, penalty) in PENALTIES.items():
            gaps[name].append(gaps_by_step(attention[:, chosen], values, penalty))
    return {
        "n": len(rows),
        "setup": {"weights": weights.about, "queries": queries, "heads": len(values)},
        "penalties": {name: summary(torch.stack(each).cpu()) for name, each in gaps.items()},
    }


def _activations(model, inputs):
    """One text's weights and values, with the heads of all layers along the first axis."""
    seen = []
    with watching(model, seen.append):
        model(**inputs)
    attention = torch.cat([each.weights[0] for each in seen]).double()
    return normalise(attention), torch.cat([each.values[0] for each in seen]).double()


def rho(distance, penalty):
    """The integral of t w(t + EPS), where w is at its upper bound, then falls, then is level."""
    gain, shift, low, high = penalty._clamps()[0]
    first = max(gain / (high + shift) - EPS, 0)
    second = gain / (low + shift) - EPS if low + shift else math.inf
    falling = distance.clamp(first, second)
    total = gain * (falling - first - EPS * ((falling + EPS) / (first + EPS)).log())
    total += (high * distance.clamp(max=first) ** 2 - shift * (falling**2 - first**2)) / 2
    return total + low * (distance**2 - falling**2).clamp(min=0) / 2


def gaps_by_step(attention, values, penalty):
    """(IRLS and then each rate, steps, heads): the objective above the least that any run found."""
    table, lifted = coefficient_table(Settings(penalty).coefficients, values), lift(values)
    objective = partial(rho, penalty=penalty)
    current, reweighted = attention, []
    for _ in range(LONG_RUN + 1):
        distance = distances(current @ values, lifted)
        reweighted.append((attention * objective(distance)).sum(-1))
        current = step(attention, current, distance, table, detach=False)
    # All rates run at once, as copies of the queries.
    queries, copies = attention.shape[1], attention.repeat(1, len(RATES), 1)
    rates = values.new_tensor(RATES).repeat_interleave(queries)[:, None]
    centres, descended = copies @ values, []
    for _ in range(STEPS + 1):
        distance = distances(centres, lifted)
        descended.append((copies * objective(distance)).sum(-1))
        pull = copies * trust(distance, table)
        centres = centres - rates * (pull.sum(-1, keepdim=True) * centres - pull @ values)
    by_rate = torch.stack(descended).unflatten(-1, (len(RATES), queries)).movedim(2, 0)
    runs = torch.cat([torch.stack(reweighted[: STEPS + 1])[None], by_rate])
    return (runs - runs.amin((0, 1)).minimum(reweighted[-1])).sum(-1)


def summary(gaps):
    """From (texts, runs, steps, heads): each method's share of the first gap, with its interval.

    Descent gets the rate that is best after each number of steps, on these very texts.
    """
    start, descents = gaps[:, 0, 0].sum(-1), gaps[:, 1:]
    totals = descents.sum(0, keepdim=True)
    by_head, one = totals.argmin(1, keepdim=True), totals.sum(-1, keepdim=True).argmin(1, True)
    chosen = {
        "irls": gaps[:, 0],
        "by_head": descents.take_along_dim(by_head, 1)[:, 0],
        "one_rate": descents.take_along_dim(one, 1)[:, 0],
    }
    shares = {
        method: [[round(x, 6) for x in ratio(at.numpy(), start.numpy())] for at in each.sum(-1).T]
        for method, each in chosen.items()
    }
    at_edge = (by_head[0, 0, 1:] % (len(RATES) - 1) == 0).double().mean()
    rates = [round(RATES[index], 3) for index in one.flatten()[1:]]
    return shares | {"rates": rates, "heads_at_the_grids_edge": round(float(at_edge), 3)}


def render(results):
    (result,) = results.values()
    found = result["penalties"]
    rows = [
        [f"{title}, {name}", *_shares(found[penalty][method])]
        for penalty, (title, _) in PENALTIES.items()
        for method, name in METHODS.items()
    ]
    text = show.table(["Gap in %", *(f"Step {k}" for k in SHOWN_STEPS)], rows) + "\n"
    queries, heads = result["setup"]["queries"], result["setup"]["heads"]
    text += f"\nn = {result['n']} sentences, with up to {queries} queries of each in {heads} heads."
    text += "\n\n![The gap by step, for IRLS and for descent](figures/convergence.svg)"
    series = {
        f"{PENALTIES[penalty][0]}, {name}": [
            (k, *(100 * max(x, 0) for x in share)) for k, share in enumerate(found[penalty][method])
        ]
        for penalty in DRAWN
        for method, name in (("irls", "IRLS"), ("by_head", "descent"))
    }
    return {"convergence": text, "convergence.svg": chart.line_chart(series, "Steps", "Gap in %")}


def _shares(by_step):
    def shown(share):
        value, low, high = (100 * max(x, 0) for x in share)
        digits = 1 if value >= 1 else 2
        return f"{value:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"

    return [shown(by_step[k]) for k in SHOWN_STEPS]
