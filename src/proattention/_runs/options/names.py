"""The names that --help lists. Their registries import torch, which it must not wait for."""

from ..._support.kinds import CHAT, GRAPHS, IMAGES, RETRIEVAL, TEXT

ATTACK_NAMES = {
    TEXT: "deepwordbug, pwws, textfooler, textbugger, bert-attack, typos, invisible, homoglyph, "
    "leet, spacing, abuse, any-typo, charmer, insert, padding, trigger, stuffing",
    IMAGES: "pgd, fgsm, apgd, square, patch, attention-patch, corruptions, autoattack",
    GRAPHS: "pgd, prbcd, swaps, random",
    CHAT: "gcg, pair, replay",
    RETRIEVAL: "poison, inject",
}
_ATTENTIONS = "linear, focused-linear, robust-kde, median-of-means, elliptical"
RIVAL_NAMES = f"{_ATTENTIONS}, token-pooling"
DEFENCE_NAMES = (
    f"repair, attention, windows, consensus, isolate, {_ATTENTIONS}, sample-shielding, "
    "sample-shielding-30, smoothllm, perplexity-filter, scrambled"
)
PENALTY_NAMES = "l1, huber, mcp, huber-mcp"
