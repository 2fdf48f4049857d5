"""A user's own w(r) gives what the same built-in penalty gives, wherever a penalty is taken."""

import pytest
import torch

import proattention as pa
from proattention._ops.call import make_call, table_of
from proattention._ops.serve import serve
from proattention._settings import GRADIENTS, Settings
from proattention.explanation._objective import reweight
from tests.adapters.mechanisms import KINDS, example
from tests.adapters.models import close, output, tiny
from tests.evaluation import fakes
from tests.ops import parity

HUBER = pa.Huber(0.5)


def huber(r):
    return (0.5 / r).clamp(max=1)


def _output_and_gradients(case, **changes):
    inputs, leaves = parity._copies(case.inputs, True)
    settings = Settings(**case.settings | changes)
    found = serve(make_call(settings=settings, **inputs), settings, None)
    grads = torch.autograd.grad(found.output.sin().sum(), list(leaves.values()))
    return found.choice.backend, (found.output, *grads)


@pytest.mark.parametrize("backend", ["tiled", "reference"])
@pytest.mark.parametrize("gradient", GRADIENTS)
def test_outputs_and_gradients_on_random_calls(backend, gradient):
    for seed in range(8):
        case, options = parity.random_case(seed, torch.float64), {"gradient": gradient, "steps": 2}
        served, ours = _output_and_gradients(case, penalty=huber, backend=backend, **options)
        assert served == backend
        close(ours, _output_and_gradients(case, penalty=HUBER, **options)[1], 1e-9)


def test_it_gets_no_fused_kernel_and_says_so():
    model = pa.robustify(tiny("bert"), huber)
    close(output(model), output(pa.robustify(tiny("bert"), HUBER)))
    assert pa.status(model).summary.startswith("the function huber, 3 steps")
    assert pa.status(model)[0].backend == "tiled"
    with pytest.raises(ValueError, match="native back end cannot run a penalty that is a function"):
        pa.attention(*parity.random_qkv(), penalty=huber, backend="native")


@pytest.mark.parametrize("kind", KINDS)
def test_every_mechanism_takes_it(kind):
    model, run, _ = example(kind)
    close(run(pa.robustify(model, huber)), run(pa.robustify(model, HUBER)))


def test_a_step_function_that_rejects_every_value_leaves_the_plain_mean():
    q, k, v = (x.requires_grad_() for x in parity.random_qkv())
    found = pa.attention(q, k, v, penalty=lambda r: (r < 0.02).float())
    plain = pa.attention(q, k, v, steps=0)
    close(found, plain)
    close(torch.autograd.grad(found.sum(), v), torch.autograd.grad(plain.sum(), v))


def test_its_own_parameters_are_fitted_on_the_dense_form():
    scale = torch.tensor(2.0, requires_grad=True)
    z = pa.attention(
        *parity.random_qkv(), penalty=lambda r: (-r / scale).exp(), backend="reference"
    )
    assert torch.autograd.grad(z.square().sum(), scale)[0] != 0


@pytest.mark.parametrize(
    ("function", "fault"),
    [
        (lambda r: max(1 / r, 1), "use torch's operations"),
        (lambda: 1, "take a tensor"),
        (lambda r: 1.0, "shape of the distances"),
        (lambda r: 1 - r, "never negative"),
        (lambda r: r / 0, "finite"),
        (lambda r: r.mean() / r, "no other distance"),
        ([huber, huber], "do not put it in a list"),
        (pa.Huber, "penalty must be"),
    ],
)
def test_a_bad_function_is_refused_at_once(function, fault):
    with pytest.raises(ValueError, match=fault):
        pa.Config(function)


def test_nothing_is_stored_that_could_not_be_opened(tmp_path):
    model, tokenizer = pa.robustify(fakes.classifier(), huber), fakes.tokenizer()
    for store in (
        model.save_pretrained,
        pa.status(model).config.save,
        lambda out: pa.train(model, fakes.reviews(8), out, tokenizer=tokenizer, progress=False),
    ):
        with pytest.raises(ValueError, match="'huber' is a Python function, which no file can"):
            store(tmp_path / "out")
    assert not [each for each in tmp_path.rglob("*") if each.is_file()]


def test_evaluate_measures_it_and_resumes_with_no_other(tmp_path):
    def run(penalty, out=None):
        options = {"tokenizer": fakes.tokenizer(), "penalty": penalty, "progress": False}
        return pa.evaluate(fakes.classifier(), fakes.reviews(4), "deepwordbug", out=out, **options)

    ours = run(lambda r: huber(r), tmp_path)
    assert ours.accuracy("worst") == run(HUBER).accuracy("worst")
    assert pa.Report.load(tmp_path).settings == run(lambda r: huber(r), tmp_path).settings
    with pytest.raises(ValueError, match="another"):
        run(lambda r: huber(r / 2), tmp_path)


def test_explain_traces_the_same_objective():
    def objective(penalty):
        return reweight(
            weights, values, table_of(settings := Settings(penalty), values), 3, settings.function
        )

    _, _, values = parity.random_qkv()
    weights = values[..., :1].mT.softmax(-1)
    close(objective(huber), objective(HUBER), 1e-3)
    options = {"tokenizer": fakes.tokenizer(), "penalty": huber}
    assert "the function huber" in str(
        pa.explain(fakes.classifier(), "good film", "bad film", **options).to_dict()
    )


@pytest.mark.integration
def test_it_compiles_whole():
    model = pa.robustify(tiny("bert"), huber)
    close(output(torch.compile(model, backend="aot_eager", fullgraph=True)), output(model))
