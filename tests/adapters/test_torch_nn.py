import pytest
import torch
from torch import nn

import proattention as pa
from tests.adapters.models import assert_contract, close, differs, encoder, output, vectors

pytestmark = [
    pytest.mark.filterwarnings("error::proattention.UndefendedWarning"),
    pytest.mark.filterwarnings("ignore:.*nested.tensor"),
]
PADDING = torch.arange(7) >= torch.tensor([[5], [7]])


@pytest.mark.parametrize("need_weights", [True, False])
@pytest.mark.parametrize("options", [{}, {"batch_first": True}, {"add_bias_kv": True}])
def test_multihead_attention(options, need_weights):
    x = vectors()
    assert_contract(nn.MultiheadAttention(32, 4, **options).eval(), x, x, x, None, need_weights)


def test_multihead_attention_agrees_with_and_without_weights():
    model, x = nn.MultiheadAttention(32, 4, batch_first=True).eval(), vectors()
    _, plain = model(x, x, x, PADDING)
    pa.robustify(model, pa.MCP(gamma=[1, 2, 3, 4]))
    dense, averaged = model(x, x, x, PADDING)
    close(dense, model(x, x, x, PADDING, need_weights=False)[0])
    assert differs(averaged, plain)
    close(averaged, model(x, x, x, PADDING, average_attn_weights=False)[1].mean(1))
    close(averaged[1], model(x[1], x[1], x[1])[1])


@pytest.mark.parametrize("layers", [None, [1]])
@pytest.mark.parametrize("padding", [None, PADDING])
def test_an_encoder_is_the_same_model_with_gradients_on_and_off(padding, layers):
    model, x = pa.robustify(encoder(), "l1", layers=layers), vectors()
    scored = output(model, x, src_key_padding_mask=padding)
    close(scored, model(x, src_key_padding_mask=padding))
    plain = output(encoder(), x, src_key_padding_mask=padding)
    assert differs(scored[1], plain[1])
    with pa.disabled(model):
        assert torch.equal(output(model, x, src_key_padding_mask=padding), plain)


def test_the_fused_path_cannot_skip_attention_that_was_defended_alone():
    model = encoder()
    pa.robustify(model.layers[0].self_attn, "l1")
    close(output(model, vectors()), output(pa.robustify(encoder(), "l1", layers=0), vectors()))


def test_a_whole_transformer_with_a_causal_mask():
    model = nn.Transformer(32, 4, 1, 1, 32, batch_first=True).eval()
    mask = model.generate_square_subsequent_mask(5)
    assert_contract(model, vectors(), vectors(5), tgt_mask=mask)
    assert len(pa.status(model)) == 3
