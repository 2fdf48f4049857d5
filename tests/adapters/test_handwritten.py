import warnings

import pytest
import torch
from torch import nn
from torch.nn.functional import scaled_dot_product_attention as fast
from torch.nn.functional import softmax as normalise

import proattention as pa
from tests.adapters.models import (
    Fused,
    Mixer,
    Spelled,
    assert_contract,
    close,
    differs,
    output,
    states,
    tiny,
    vectors,
)

pytestmark = pytest.mark.filterwarnings("error::proattention.UndefendedWarning")


class Renamed(Mixer):
    def mix(self, q, k, v):
        return fast(query=q, key=k, value=v, scale=1.0)


def helper(q, k, v):
    return torch.matmul(normalise(torch.matmul(q, k.mT), dim=3), other=v)


class Helped(Mixer):
    def mix(self, q, k, v):
        return helper(q, k, v)


class Folded(Mixer):
    def mix(self, q, k, v):
        weights = nn.functional.dropout((q @ k.mT).softmax(-1, torch.float64).to(v), 0.0)
        return torch.bmm(weights.flatten(0, 1), v.flatten(0, 1)).view(v.shape)


class Einsum(Mixer):
    def mix(self, q, k, v):
        weights = torch.einsum("bhid,bhjd->bjhi", q, k).softmax(1)
        return torch.einsum("bhjd, bjhi -> bhid", [v, weights])


class Ellipses(Mixer):
    def mix(self, q, k, v):
        weights = torch.einsum("...id,...jd->...ij", q, k).softmax(-1)
        return torch.einsum("...ij,...jd->...id", weights, v)


class Transposed(Mixer):
    def mix(self, q, k, v):
        return (v.mT @ (q @ k.mT).softmax(-1).permute(0, 1, 3, 2)).mT


class WithChild(Mixer):
    def __init__(self):
        super().__init__()
        self.to_weights = nn.Softmax(-1)

    def mix(self, q, k, v):
        return self.to_weights(q @ k.mT) @ v


class Blended(Mixer):
    def mix(self, q, k, v):
        scores = q @ k.mT
        return (0.3 * scores.softmax(-1) + 0.7 * scores.softmax(-1)) @ v


class Inherited(Spelled):
    def forward(self, x):
        return super().forward(x)


SPELLINGS = [
    Fused, Spelled, Renamed, Helped, Folded, Einsum, Ellipses, Transposed, WithChild, Blended,
    Inherited,
]  # fmt: skip


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_of_attention_gives_the_operators_result(spelling):
    by_head = {"penalty": pa.MCP(gamma=[1, 2, 3, 4]), "step_size": [1, 0.5, 0, 1]}
    reference = Mixer()
    reference.mix = lambda q, k, v: pa.attention(q, k, v, scale=1.0, **by_head)
    model = spelling()
    assert_contract(model, vectors())
    ours, theirs = (vectors().requires_grad_() for _ in range(2))
    results = pa.robustify(model, **by_head)(ours), reference(theirs)
    close(*results)
    for result in results:
        result.square().sum().backward()
    close(ours.grad, theirs.grad, 1e-3)


@pytest.mark.parametrize("kind", ["mpnet", "deberta-v2", "bloom", "roformer"])
def test_hugging_face_models_off_the_interface(kind):
    model = tiny(kind)
    assert_contract(model)
    only_first = output(pa.robustify(model, "l1", step_size=[1, 0, 0, 0]))
    assert differs(only_first, output(pa.robustify(model, "l1", step_size=[0, 1, 0, 0])))


def test_sdpa_output_can_still_be_viewed():
    class Viewing(Mixer):
        def mix(self, q, k, v):
            return fast(q.contiguous(), k, v).view(8, 7, 8).view(v.shape)

    assert_contract(Viewing(), vectors())


class Router(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(32, 3))
        self.experts = nn.Parameter(torch.randn(3, 32, 32))

    def forward(self, x):
        shares = (x @ self.weight).softmax(-1)
        results = torch.einsum("btd,edf->btef", x, self.experts)
        return (shares[..., None, :] @ results).squeeze(-2)


def test_a_router_is_not_attention():
    with pytest.raises(ValueError, match="no attention layer"):
        pa.robustify(Router())
    assert len(pa.status(nn.Sequential(Spelled(), Router(), nn.Softmax(-1)))) == 1


def test_a_router_inside_an_attention_module_stays_plain():
    class Block(Spelled):
        def forward(self, x):
            x = super().forward(x)
            return self.project(x)[..., :7].softmax(-1) @ x

    model = pa.robustify(Block(), "l1")
    x = output(pa.robustify(Spelled(), "l1"), vectors())
    close(output(model, vectors()), model.project(x)[..., :7].softmax(-1) @ x)


def test_a_router_inside_a_module_named_attention_stays_plain():
    class RoutedAttention(Spelled):
        def forward(self, x):
            return mix_experts(super().forward(x))

    def mix_experts(x):
        return x[..., None, :3].softmax(-1) @ torch.stack([x, -x, x * x], -2)

    expected = mix_experts(output(pa.robustify(Spelled(), "l1"), vectors()))
    close(output(pa.robustify(RoutedAttention(), "l1"), vectors()), expected)


def test_both_streams_of_a_layer_are_defended():
    class TwoStreams(Mixer):
        def mix(self, q, k, v):
            one, other = q @ k.mT, k @ q.mT
            return one.softmax(-1) @ v + other.softmax(-1) @ v

    reference = Mixer()
    reference.mix = lambda q, k, v: sum(
        pa.attention(a, b, v, scale=1.0, penalty="l1") for a, b in ((q, k), (k, q))
    )
    close(output(pa.robustify(TwoStreams(), "l1"), vectors()), reference(vectors()))


def test_pooling_by_learned_scores_is_reached():
    class Pool(Mixer):
        def forward(self, x):
            attn = self.project(x)[..., :1].softmax(1)
            return attn.transpose(1, 2) @ x

    assert_contract(Pool(), vectors())


class OverChannels(Mixer):
    def mix(self, q, k, v):
        return ((q.mT @ k).softmax(-1) @ v.mT).mT


class SummedAttention(Mixer):
    def mix(self, q, k, v):
        return ((q @ k.mT).softmax(-1)[..., None] * v[:, :, None]).sum(-2)


class Differential(Mixer):
    def mix(self, q, k, v):
        return ((q @ k.mT).softmax(-1) + -0.8 * (k @ q.mT).softmax(-1)) @ v


@pytest.mark.parametrize(
    ("unreachable", "reason"),
    [(OverChannels, "channels"), (SummedAttention, "no product"), (Differential, "negative")],
)
def test_attention_that_proves_unreachable_is_reported_on_its_first_call(unreachable, reason):
    model = pa.robustify(nn.Sequential(unreachable(), Fused()), "l1")
    with pytest.warns(pa.UndefendedWarning, match=f"0 runs undefended.*{reason}"):
        output(model, vectors())
    assert states(model) == ["missed", "robust"]
    assert torch.equal(output(model[0], vectors()), output(unreachable(), vectors()))

    alone = pa.robustify(unreachable(), "l1")
    for _ in range(2):
        with pytest.raises(ValueError, match="no attention layer is defended"):
            output(alone, vectors())


class LinearAttention(Mixer):
    def mix(self, q, k, v):
        return q.relu() @ (k.relu().mT @ v)


class Flexible(Mixer):
    def mix(self, q, k, v):
        from torch.nn.attention.flex_attention import flex_attention

        return flex_attention(q, k, v)


def scripted():
    with warnings.catch_warnings(action="ignore"):
        return torch.jit.trace(Spelled(), vectors())


@pytest.mark.parametrize("unreachable", [LinearAttention, Flexible, scripted])
def test_attention_known_to_be_unreachable_is_reported_at_once(unreachable):
    model = nn.ModuleDict({"good": Fused(), "odd": unreachable()})
    with pytest.warns(pa.UndefendedWarning, match="1 of 2 .* odd"):
        pa.robustify(model)
    assert states(model) == ["robust", "missed"]
    pa.robustify(model, layers="good")
    with pytest.raises(ValueError, match="no attention layer can be defended: odd"):
        pa.robustify(model, layers="odd")


def test_a_layer_may_skip_itself_but_not_take_an_unseen_route():
    class Sometimes(Fused):
        def forward(self, x, route):
            if route == "sdpa":
                return super().forward(x)
            return x if route == "skip" else self.project(x)

    model = pa.robustify(Sometimes())
    for route in ("skip", "sdpa"):
        output(model, vectors(), route)
    with pytest.warns(pa.UndefendedWarning, match="neither SDPA nor a softmax"):
        output(model, vectors(), "another kernel")


class Outer(Spelled):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return super().forward(self.inner(x))


@pytest.mark.parametrize("inner", [Fused, Spelled])
def test_nested_layers_keep_their_own_settings(inner):
    model, outer = Outer(inner()), pa.robustify(Spelled(), "l1")
    pa.robustify(model, "l1", layers=0)
    close(output(model, vectors()), outer(inner()(vectors())))
    pa.robustify(model, pa.Config("l1", overrides={"inner": {"steps": 1}}))
    close(output(model, vectors()), outer(pa.robustify(inner(), "l1", steps=1)(vectors())))


def test_a_fused_back_end_cannot_serve_dense_weights():
    with pytest.raises(ValueError, match="tiled back end cannot serve"):
        output(pa.robustify(Spelled(), backend="tiled"), vectors())


def test_a_module_without_source_code_is_reached():
    names = {"Mixer": Mixer}
    exec("class Typed(Mixer):\n def mix(s, q, k, v): return (q @ k.mT).softmax(-1) @ v", names)
    assert_contract(names["Typed"](), vectors())
