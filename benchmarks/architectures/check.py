"""Check one architecture: plain at 0 steps, changed at 3, exact after restore, nothing unsaid."""

import warnings
from unittest import mock

import torch
from torch.utils._pytree import tree_leaves

import proattention as pa
from benchmarks.architectures import tiny
from benchmarks.architectures.judge import Judge
from proattention._adapters import banded_mask
from proattention._support.errors import InputError

TOLERANCE = 1e-3  # of an output's largest entry; the weights are large enough to amplify rounding


class Wrong(Exception):
    """The library gave a wrong result, or left attention plain, without saying so."""


class Inexact(Wrong):
    """At 0 steps it is not the plain model."""


def check(model, inputs):
    """The outcome ("pass", "warns", "refused" or "no attention") and its details."""
    try:
        return _check(model, inputs)
    except Inexact:
        # A few random models amplify float32 rounding beyond any tolerance.
        wide = {name: x.double() if x.is_floating_point() else x for name, x in inputs.items()}
        return _check(pa.restore(model).double(), wide)


def _check(model, inputs):
    plain = _outputs(model, inputs)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            error, rows = _exercise(model, inputs, plain)
        except InputError as refusal:
            attends = _undefended(pa.restore(model), inputs) or len(pa.status(model))
            return {
                "outcome": "refused" if attends else "no attention",
                "note": _why(model, refusal),
            }
    warned = any(issubclass(each.category, pa.UndefendedWarning) for each in caught)
    if bool(rows.missed) != warned:
        raise Wrong("the status and the warnings disagree on whether a layer was missed")
    if not all(map(_identical, _outputs(pa.restore(model), inputs), plain)):
        raise Wrong("it differs after restore")
    _check_eager(model, inputs)
    ran = [row for row in rows.reached if row.backend]
    if not ran:
        return {"outcome": "not built", "note": "the input reached no attention layer"}
    return {
        "outcome": "warns" if warned else "pass",
        "layers": len(rows),
        "ran": len(ran),
        "missed": len(rows.missed),
        "dense": sum(row.backend == "reference" for row in ran),
        "error": float(f"{error:.0e}"),
        "note": "; ".join(sorted({row.reason for row in rows.missed})),
    }


def _exercise(model, inputs, plain):
    pa.robustify(model, "l1", steps=0)
    errors = [_difference(_outputs(model, inputs), plain)]
    if "input_ids" in inputs:
        with mock.patch.object(banded_mask, "SHORTEST", 0):
            errors.append(_difference(_outputs(model, inputs), plain))
    if not max(errors) <= TOLERANCE:
        raise Inexact(f"at 0 steps it differs from plain by {errors}")

    pa.robustify(model, "l1", steps=3)
    with Judge(model) as judge:
        robust = _outputs(model, inputs)
    rows = pa.status(model)
    ran = [row.name for row in rows if row.backend]
    noise = 10 * max(*errors, 1e-7)
    if ran and not (
        _difference(robust, plain) > noise or _layer_change(model, inputs, ran) > noise
    ):
        raise Wrong("3 steps change nothing")
    reported = [row.name for row in rows.missed]
    reported += [path for path, each in model.named_modules() if _mixes_streams(each)]
    unsaid = [
        path
        for path in judge.undefended
        if not any(f"{path}.".startswith(f"{name}.") or not name for name in reported)
    ]
    if unsaid:
        raise Wrong(f"attention ran undefended and unreported in {unsaid[:3]}")
    return max(errors), rows


def _check_eager(model, inputs):
    """The other mask format, and `output_attentions`, wherever the plain model offers them."""
    try:
        model.set_attn_implementation("eager")
        plain = _outputs(model, inputs, output_attentions=True)
    except Exception:
        return
    with warnings.catch_warnings(action="ignore"):
        ours = _outputs(pa.robustify(model, "l1", steps=0), inputs, output_attentions=True)
    pa.restore(model)
    if len(ours) > len(plain):
        return  # the switch did not reach the plain model's layers, so it gave no weights
    if [x.shape for x in ours] != [x.shape for x in plain]:
        raise Wrong(f"output_attentions gives {len(ours)} tensors, unlike plain's {len(plain)}")
    if "attention_mask" in inputs:
        real = inputs["attention_mask"].bool()
        ours, plain = ([_without_padding(x, real) for x in outputs] for outputs in (ours, plain))
    if not (error := _difference(ours, plain)) <= TOLERANCE:
        raise Inexact(f"at 0 steps it differs from eager attention by {error}")


def _without_padding(x, real):
    """A padding token may see no key. Eager attention then averages them all, and ours gives 0."""
    if x.shape[:2] == real.shape:
        return x[real]
    is_weights = x.dim() == 4 and (x.shape[0], x.shape[2]) == real.shape
    if not is_weights or x.min() < 0:
        return x
    rows = x.transpose(1, 2)[real]
    return rows / rows.sum(-1, keepdim=True)  # models differ on showing a sink's share


def _layer_change(model, inputs, names):
    """For models whose output hides the change, as a quantiser does: the change at the layers."""
    seen = []
    hooks = [
        model.get_submodule(name).register_forward_hook(lambda *call: seen.append(call[2]))
        for name in names
    ]
    tiny.run(model, inputs)
    robust, seen[:] = _floats(seen), []
    with pa.disabled(model):
        tiny.run(model, inputs)
    for hook in hooks:
        hook.remove()
    return _difference(robust[:1], _floats(seen)[:1])


def _mixes_streams(module):
    """Hyper-connections average one token's residual streams by a softmax. No token attends."""
    return type(module).__name__.endswith("HyperConnection")


def _why(model, refusal):
    reasons = sorted({row.reason for row in pa.status(model).missed})
    return "; ".join(reasons) or str(refusal).partition(". ")[0].rpartition("because ")[2]


def _undefended(model, inputs):
    with Judge(model) as judge:
        tiny.run(model, inputs)
    return judge.undefended


def _outputs(model, inputs, **options):
    return _floats(tiny.run(model, inputs, **options))


def _floats(result):
    leaves = tree_leaves(result)
    return [x for x in leaves if isinstance(x, torch.Tensor) and x.is_floating_point()]


def _identical(ours, theirs):
    return torch.equal(ours.nan_to_num(), theirs.nan_to_num())


def _difference(ours, theirs):
    """The largest relative difference. Entries that the plain model leaves infinite are skipped."""
    worst = 0.0
    for x, y in zip(ours, theirs, strict=False):
        finite = y.abs() < 1e30
        if x.shape == y.shape and finite.any():
            gap = (x - y)[finite].abs().nan_to_num(torch.inf).max()
            worst = max(worst, float(gap / y[finite].abs().max().clamp(min=1e-30)))
    return worst
