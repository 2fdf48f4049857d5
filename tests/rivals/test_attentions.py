"""Each attention against its paper's formula, written out for one row, one head and one query."""

import math

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from proattention._rivals.attentions import ATTENTIONS, Heads
from tests.rivals import models

SIZE = 4


def mean(weights, values):
    return sum(w * v for w, v in zip(weights, values, strict=True)) / sum(weights)


def kernel(x, y):
    return math.exp(-(x - y).square().sum() / math.sqrt(SIZE))


def by_features(q, k, v):
    return [
        sum(a @ b * c for b, c in zip(k, v, strict=True)) / (sum(a @ b for b in k) + 1e-6)
        for a in q
    ]


def linear(head, q, k, v, _):
    q, k = (torch.where(x > 0, x + 1, x.exp())[head] for x in (q, k))
    return by_features(q, k, v[head])


def focused_linear(head, q, k, v, _):
    def features(x):
        tokens = x.clamp_min(0).unbind(1)
        return [
            ((y + 1e-6).norm() * (y + 1e-6) ** 3 / ((y + 1e-6) ** 3).norm())[head] for y in tokens
        ]

    return by_features(features(q), features(k), v[head])


def huber_weights(points):
    n = len(points)
    spread = sum(kernel(x, y) for x in points for y in points) / n**2
    squares = [1 - 2 * sum(kernel(x, y) for y in points) / n + spread for x in points]
    weights = [min(1, 0.2 / math.sqrt(max(square, 1e-30))) for square in squares]
    return [weight / sum(weights) for weight in weights]


def robust_kde(head, q, k, v, _):
    keys = [key / key.norm() for key in k[head]]
    marginal = huber_weights(keys)
    joint = huber_weights([torch.cat(pair) for pair in zip(keys, v[head], strict=True)])
    return [
        sum(joint[j] * kernel(query, key) * v[head, j] for j, key in enumerate(keys))
        / sum(marginal[j] * kernel(query, key) for j, key in enumerate(keys))
        for query in q[head]
    ]


def median_of_means(head, q, k, v, _):
    keys = [key / key.norm() for key in k[head]]
    draws = np.random.default_rng(0).random((5, len(keys)))
    subsets = [draw.argsort()[: max(1, 9 * len(keys) // 10)] for draw in draws]
    subsets.sort(key=lambda s: sum(math.log(kernel(x, keys[j])) for x in q[head] for j in s))
    return [mean([kernel(x, keys[j]) for j in subsets[2]], v[head, subsets[2]]) for x in q[head]]


def elliptical(head, q, k, v, previous):
    metric = (v[head] - previous[head]).abs().mean(0)
    metric = metric / metric.max()
    return [
        mean([math.exp((x * metric * key).sum() / math.sqrt(SIZE)) for key in k[head]], v[head])
        for x in q[head]
    ]


def attend(name, q, k, v, previous, real):
    generators = [np.random.default_rng(0) for _ in q]
    real = real[:, None, :, None].to(q)
    heads = Heads(q, k, v, real, SIZE**-0.5, previous_value=previous, generators=generators)
    return ATTENTIONS[name].attend(heads)


@pytest.mark.parametrize("name", ATTENTIONS)
def test_each_attention_is_its_formula_on_the_real_tokens(name):
    tensors = torch.randn(4, 3, 2, 13, SIZE, dtype=torch.float64, generator=torch.manual_seed(0))
    real = torch.tensor([[1] * 13, [0, 0, 1, 1, 1, 0, 1, 1, 1, 1, 0, 0, 0], [1] + [0] * 12]).bool()
    output = attend(name, *tensors, real)
    formula = globals()[name.replace("-", "_")]
    for row, tokens in enumerate(real):
        for head in range(2):
            expected = torch.stack(formula(head, *tensors[:, row, :, tokens]))
            torch.testing.assert_close(output[row, head, tokens], expected)


@pytest.mark.parametrize("name", ATTENTIONS)
def test_gradients_are_true_and_finite_even_for_a_row_of_padding(name):
    tensors = torch.randn(4, 2, 1, 5, SIZE, dtype=torch.float64, generator=torch.manual_seed(0))
    real = torch.tensor([[1, 1, 1, 1, 0], [0] * 5])
    tensors.requires_grad_()
    assert torch.autograd.gradcheck(lambda x: attend(name, *x, real)[0], tensors, fast_mode=True)
    attend(name, *tensors, real).sum().backward()
    assert tensors.grad.isfinite().all()


class LargestTensor(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        sizes = [x.numel() for x in tree_leaves(result) if torch.is_tensor(x)]
        self.size = max([self.size, *sizes])
        return result


@pytest.mark.parametrize("name", ["linear", "focused-linear"])
def test_linear_attention_makes_nothing_of_size_tokens_by_tokens(name):
    model = models.build("bert", name)
    with LargestTensor() as largest:
        model(**models.inputs("bert", (500, 300))).logits.sum().backward()
    assert largest.size <= 2 * 500 * models.SIZES["intermediate_size"]
