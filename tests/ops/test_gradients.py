import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention as sdpa

import proattention as pa
from tests.ops.parity import PENALTIES, random_qkv, run

each_backend = pytest.mark.parametrize("backend", ["reference", "tiled"])


def leaves(**shape):
    shape = {"batch": 1, "heads": 2, "queries": 4, "keys": 5, "size": 3, **shape}
    return [x.requires_grad_() for x in random_qkv(**shape, dtype=torch.float64)]


@each_backend
@pytest.mark.parametrize("penalty", PENALTIES, ids=lambda penalty: penalty.name)
def test_gradcheck(backend, penalty):
    def attend(query, key, value, bias, sinks):
        inputs = {"query": query, "key": key[:, :1], "value": value[:, :1], "bias": bias}
        inputs |= {"sinks": sinks, "softcap": 3.0, "last_diagonal": 0}
        return run(backend, inputs, penalty=penalty, step_size=[1.0, 0.7])

    extra = [torch.randn(shape).double().requires_grad_() for shape in ((4, 5), (2,))]
    assert torch.autograd.gradcheck(attend, [*leaves(), *extra])


@each_backend
def test_gradcheck_with_dropout(backend):
    def attend(*tensors):
        torch.manual_seed(0)
        return pa.attention(*tensors, dropout_p=0.3, penalty="l1", backend=backend)

    assert torch.autograd.gradcheck(attend, leaves())


@each_backend
def test_the_modes_share_an_output_but_not_a_gradient(backend):
    tensors = leaves(queries=20, keys=20)
    outputs = [
        pa.attention(*tensors, gradient=mode, backend=backend)
        for mode in ("exact", "detached", "plain")
    ]
    exact, detached, plain, sdpas = (
        torch.cat(torch.autograd.grad(output.sum(), tensors))
        for output in [*outputs, sdpa(*tensors)]
    )
    assert torch.equal(outputs[0], outputs[1])
    assert torch.equal(outputs[0], outputs[2])
    torch.testing.assert_close(plain, sdpas)
    assert (exact - detached).norm() > 0.1 * exact.norm()
    assert (detached - plain).norm() > 0.1 * plain.norm()


@pytest.mark.parametrize("wanted", range(3))
def test_one_input_alone_may_need_a_gradient(wanted):
    tensors = leaves()
    expected = torch.autograd.grad(pa.attention(*tensors).sum(), tensors)[wanted]
    tensors = [x.detach().requires_grad_(index == wanted) for index, x in enumerate(tensors)]
    (found,) = torch.autograd.grad(pa.attention(*tensors).sum(), tensors[wanted])
    assert torch.equal(found, expected)


def test_second_derivatives_come_from_the_reference_and_are_refused_elsewhere():
    tensors = leaves()
    assert torch.autograd.gradgradcheck(
        lambda *inputs: pa.attention(*inputs, penalty="l1", backend="reference"), tensors
    )
    (grad,) = torch.autograd.grad(pa.attention(*tensors).sum(), tensors[0], create_graph=True)
    with pytest.raises(NotImplementedError, match='backend="reference"'):
        grad.sum().backward()
