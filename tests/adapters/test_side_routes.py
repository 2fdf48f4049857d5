"""Routes around a layer's `forward`, or around its one product, must not stay plain in silence."""

import pytest
import torch
from torch import nn
from torch.nn.functional import scaled_dot_product_attention as sdpa
from torch.utils.checkpoint import checkpoint

import proattention as pa

pytestmark = pytest.mark.filterwarnings("error::proattention.UndefendedWarning")

X = 2 * torch.randn(2, 10, 16, generator=torch.Generator().manual_seed(0))


class SelfAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(16, 48)

    def split(self, x):
        return [part.unflatten(-1, (4, 4)).transpose(1, 2) for part in self.qkv(x).chunk(3, -1)]

    def attend(self, x):
        q, k, v = self.split(x)
        return (q @ k.mT / 2).softmax(-1) @ v

    def decode_step(self, x):
        q, k, v = self.split(x)
        return sdpa(q[:, :, -1:], k, v)

    def forward(self, x):
        return self.attend(x)


def test_other_methods_are_defended_once_and_restored():
    layer = SelfAttention()
    plain, expected = layer.decode_step(X), pa.attention(*layer.split(X), penalty="l1")
    pa.robustify(layer, "l1")
    torch.testing.assert_close(layer(X), expected)
    torch.testing.assert_close(layer.attend(X), expected)
    torch.testing.assert_close(layer.decode_step(X), expected[:, :, -1:])
    assert torch.equal(pa.restore(layer).decode_step(X), plain)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_inside_the_layer_gives_the_robust_gradient(reentrant):
    class Checkpointed(SelfAttention):
        def forward(self, x):
            return checkpoint(self.attend, x, use_reentrant=reentrant)

    layer, x = Checkpointed(), X.clone().requires_grad_()
    (expected,) = torch.autograd.grad(pa.attention(*layer.split(x), penalty="l1").sum(), x)
    pa.robustify(layer, "l1")(x).sum().backward()
    torch.testing.assert_close(x.grad, expected, atol=1e-4, rtol=1e-3)


def test_a_checkpointed_function_is_refused():
    class Attention(nn.Module):
        def forward(self, x):
            return checkpoint(lambda x: sdpa(x, x, x), x, use_reentrant=True)

    with pytest.raises(ValueError, match="checkpoints something other than a method"):
        pa.robustify(Attention())


def test_a_second_pooling_is_not_taken_for_a_router():
    class TwoAttention(nn.Module):
        def __init__(self):
            super().__init__()
            self.score = nn.Linear(16, 1)

        def forward(self, x):
            return [self.score(x).softmax(1).mT @ x for _ in range(2)]

    layer = TwoAttention()
    expected = pa.aggregate(layer.score(X).softmax(1).mT, X, "l1")
    torch.testing.assert_close(pa.robustify(layer, "l1")(X), [expected, expected])


class PoolingAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.probe = SelfAttention(), nn.Parameter(torch.randn(16))

    def forward(self, x):
        return self.inner(x), ((x @ self.probe).softmax(1)[..., None] * x).sum(1)


class SplitKeys(SelfAttention):
    def attend(self, x):
        q, k, v = self.split(x)
        weights = (q @ k.mT).softmax(-1)
        return weights[..., :5] @ v[:, :, :5] + weights[..., 5:] @ v[:, :, 5:]


@pytest.mark.parametrize(
    ("kind", "reason"), [(PoolingAttention, "reaches no product"), (SplitKeys, "splits the keys")]
)
def test_attention_that_is_only_partly_reached_is_reported(kind, reason):
    model = pa.robustify(nn.ModuleList([SelfAttention(), kind()]), "l1")
    for _ in range(2):  # here the warning is an error
        with pytest.raises(pa.UndefendedWarning):
            [layer(X) for layer in model]
    with pytest.warns(pa.UndefendedWarning, match=reason):
        [layer(X) for layer in model]
    assert [row.name for row in pa.status(model).missed] == ["1"]


def test_settings_per_head_are_refused_where_the_heads_cannot_be_told_apart():
    class HeadsFirst(SelfAttention):
        def attend(self, x):
            q, k, v = (torch.cat(part.split(4, 2)) for part in self.qkv(x).chunk(3, -1))
            return torch.bmm(torch.bmm(q, k.mT).softmax(-1), v)

    with pytest.raises(ValueError, match="no dimension for heads alone"):
        pa.robustify(HeadsFirst(), "l1", step_size=[1, 1, 0, 0])(X)


@torch.no_grad()
def test_an_encoder_that_robustify_never_saw_cannot_fuse_past_the_defence():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 4, 32, batch_first=True), 2)
    expected = pa.robustify(encoder.eval(), "l1")(X)
    pa.restore(encoder)
    pa.robustify(nn.ModuleList(layer.self_attn for layer in encoder.layers), "l1")
    torch.testing.assert_close(encoder(X), expected)
    with pytest.raises(ValueError, match="robustified whole"):
        encoder(X, src_key_padding_mask=torch.arange(10) >= torch.tensor([[10], [6]]))
