"""The method written out from its definition, in float64, sharing no code with the package."""

import math

import torch

import proattention as pa

EPS = 0.01


def weight(penalty, r):
    match penalty:
        case pa.L1():
            return 1 / r
        case pa.Huber(delta):
            return (delta / r).clamp(max=1)
        case pa.MCP(gamma):
            return (1 / r - 1 / gamma).clamp(min=EPS)
        case pa.HuberMCP(delta, gamma):
            return (delta / (gamma - delta) * (gamma / r - 1)).clamp(EPS, 1)


def _mean(weights, values):
    total = weights.sum(-1, keepdim=True)
    return weights @ values / torch.where(total > 0, total, 1)


def aggregate(weights, values, penalty, steps=3, step_size=1.0, gradient="exact"):
    """`penalty` and `step_size` may be lists, one per head."""
    weights, values = weights.double(), values.double()
    outputs = []
    for head in range(weights.shape[1]):
        a, v = weights[:, head], values[:, head]
        rho, size = (x[head] if isinstance(x, list) else x for x in (penalty, step_size))
        z = _mean(a, v)
        for _ in range(steps):
            w = weight(rho, (v[:, None] - z[:, :, None]).norm(dim=-1) + EPS)
            z = (1 - size) * z + size * _mean(a * (w if gradient == "exact" else w.detach()), v)
        outputs.append(z * a.sum(-1, keepdim=True))
    robust, plain = torch.stack(outputs, 1), weights @ values
    return robust.detach() + plain - plain.detach() if gradient == "plain" else robust


def attention(
    query, key, value, *, keep=None, bias=None, sinks=None, first_diagonal=None,
    last_diagonal=None, scale=None, softcap=None, **settings,
):  # fmt: skip
    group = query.shape[1] // key.shape[1]
    key, value = (x.double().repeat_interleave(group, 1) for x in (key, value))
    scores = query.double() @ key.mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    if softcap:
        scores = softcap * (scores / softcap).tanh()
    seen = torch.ones_like(scores, dtype=torch.bool)
    if bias is not None:
        seen = seen & (bias > torch.finfo(bias.dtype).min)
        scores = scores + bias.double()
    if keep is not None:
        seen = seen & keep
    if first_diagonal is not None:
        seen = seen.triu(first_diagonal)
    if last_diagonal is not None:
        seen = seen.tril(last_diagonal)
    # A last column stands for the sink, or takes all the weight of a row that sees nothing.
    extra = torch.where(seen.any(-1, keepdim=True), -math.inf, 0.0).double()
    if sinks is not None:
        extra = sinks.double()[:, None, None].expand_as(extra)
    weights = torch.cat((scores.masked_fill(~seen, -math.inf), extra), -1).softmax(-1)
    return aggregate(weights[..., :-1], value, **settings)
