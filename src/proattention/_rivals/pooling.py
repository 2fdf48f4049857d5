"""Token-aware average pooling and the attention diversification loss (Guo et al. 2023), for ViT."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .._support.errors import InputError

ATTRIBUTE = "token_pooling"  # of the model, so also the prefix of the new weights' names
DILATIONS = (1, 2, 3)
HEAD_START = 4.0  # the identity's first logit: 95% of the mix, so a pretrained model survives
STRONG_ATTENTION = 2  # times the uniform weight
_TOKENS_BEFORE_THE_GRID = {"vit": 1, "deit": 2}


class TokenPooling(nn.Module):
    """Each patch becomes a learned mix of itself and the means of three neighbourhoods."""

    def __init__(self, width: int, grid: tuple[int, int], extra_tokens: int) -> None:
        super().__init__()
        self.grid, self.extra_tokens = grid, extra_tokens
        branches = 1 + len(DILATIONS)
        last = nn.Conv2d(branches, branches, 3, padding=1)
        self.gate = nn.Sequential(
            nn.Conv2d(width, branches, 3, padding=1, bias=False), nn.BatchNorm2d(branches), last
        )
        start = torch.tensor([HEAD_START] + [0.0] * len(DILATIONS))
        last.load_state_dict({"weight": torch.zeros_like(last.weight), "bias": start})

    def forward(self, tokens: Tensor) -> Tensor:
        extra, patches = tokens[:, : self.extra_tokens], tokens[:, self.extra_tokens :]
        if patches.shape[1] != self.grid[0] * self.grid[1]:
            raise InputError("token pooling needs images of the size that the model was made for")
        image = patches.mT.unflatten(2, self.grid)
        width = image.shape[1]
        mean = image.new_full((width, 1, 3, 3), 1 / 9)
        pooled = (
            nn.functional.conv2d(image, mean, padding=d, dilation=d, groups=width)
            for d in DILATIONS
        )
        shares = self.gate(image).softmax(1).split(1, dim=1)
        mixed = shares[0] * image
        for share, branch in zip(shares[1:], pooled, strict=True):
            mixed = mixed + share * branch
        return torch.cat([extra, mixed.flatten(2).mT], dim=1)

    def before_norm(self, _: nn.Module, args: tuple[Tensor]) -> tuple[Tensor]:
        """Only the norm and the attention read the mix: the residual keeps the old tokens."""
        return (self(*args),)


def add_pooling(model: Any) -> None:
    config = model.config
    if config.model_type not in _TOKENS_BEFORE_THE_GRID:
        raise InputError(f"token pooling is for ViT and DeiT; got {type(model).__name__}")
    image, patch = (
        size if isinstance(size, Sequence) else (size, size)
        for size in (config.image_size, config.patch_size)
    )
    grid = image[0] // patch[0], image[1] // patch[1]
    pools = nn.ModuleList()
    for path, norm in list(model.named_modules()):
        if path.endswith(".layernorm_before"):
            pool = TokenPooling(
                config.hidden_size, grid, _TOKENS_BEFORE_THE_GRID[config.model_type]
            )
            pools.append(pool.to(norm.weight.device, norm.weight.dtype))
            norm.register_forward_pre_hook(pool.before_norm)
    model.add_module(ATTRIBUTE, pools.train(model.training))


def diversification_loss(attentions: Sequence[Tensor]) -> Tensor:
    """How alike the tokens' strong attentions are, given each layer's (batch, heads, N, N) map."""
    losses = []
    for weights in attentions:
        rows = weights.float().mean(1)
        least = STRONG_ATTENTION / rows.shape[-1]
        rows, usual = (x * (x > least) for x in (rows, rows.mean(1, keepdim=True)))
        losses.append(torch.cosine_similarity(rows, usual, dim=-1).mean())
    return torch.stack(losses).mean()
