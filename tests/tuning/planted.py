"""Hand-built models with a weak attention head that tuning can switch off."""

import warnings
from random import Random

import torch
from torch import nn

import proattention as pa
from proattention.attacks.text import Limits
from tests.evaluation import fakes

ONE_WORD = Limits(max_words_changed=0.01, beam_queries=8)


def classifier(trap=4.0):
    """Head 0 averages the sentiment. Head 1 seizes on any unknown word, and reads it as bad."""
    from transformers import BertForSequenceClassification

    model = BertForSequenceClassification(fakes.bert_config()).eval()
    bert, vocabulary = model.bert, fakes.tokenizer().get_vocab()
    attention, words = bert.encoder.layer[0].attention, bert.embeddings.word_embeddings.weight.data
    for name, weight in model.named_parameters():
        weight.data.fill_(name.endswith("LayerNorm.weight"))
    words[:, 8:] = torch.tensor([2.0, -2.0]).repeat(4)  # steadies the layer norms
    for sign, strong in zip((-1, 1), fakes.STRONG, strict=True):
        words[[vocabulary[word] for word in strong], :2] = torch.tensor([1.0, -1.0]) * sign
    words[vocabulary["[UNK]"], 2:4] = torch.tensor([1.0, -1.0])
    attention.self.query.bias.data[8] = 4
    attention.self.key.weight.data[8, 2] = 3
    attention.self.value.weight.data[[0, 8], [0, 2]] = 1
    attention.output.dense.weight.data[4:6, 0] = torch.tensor([1.0, -1.0])
    attention.output.dense.weight.data[4:6, 8] = torch.tensor([-1.0, 1.0]) * trap / 4
    bert.pooler.dense.weight.data[0, 4] = 1
    model.classifier.weight.data[1, 0], model.classifier.bias.data[1] = 20, 0.1
    return model


def reviews(count, strong=3):
    """No single edit removes the sentiment, unless there is only one `strong` word."""
    rng, rows = Random(0), []
    for index in range(count):
        words = rng.sample(fakes.FILLERS, 4) + rng.choices(fakes.STRONG[index % 2], k=strong)
        rows.append((" ".join(rng.sample(words, len(words))), fakes.LABELS[index % 2]))
    return rows


def quietly(model, data, attacks=None, **options):
    usual = {"progress": False} | ({} if "minutes" in options else {"descent_steps": 18})
    with warnings.catch_warnings(action="ignore", category=pa.UndefendedWarning):
        return pa.tune(model, data, attacks, **usual | options)


def tune(model=None, data=None, attacks=None, **options):
    usual = {"tokenizer": fakes.tokenizer(), "limits": ONE_WORD}
    return quietly(model or classifier(), data or reviews(70), attacks, **usual | options)


class Twitchy(nn.Module):
    """Reads an image's strongest colour, but its attention head adds any fine pattern to that."""

    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(12, 1, batch_first=True, bias=False)
        checks = torch.block_diag(*[torch.tensor([[1.0, -1, -1, 1]])] * 3)
        self.attention.in_proj_weight.data.zero_()[24:27] = checks
        self.attention.out_proj.weight.data = torch.eye(12)

    def forward(self, pixels):
        tokens = nn.functional.unfold(pixels, 2, stride=2).transpose(1, 2)
        mixed = self.attention(tokens, tokens, tokens, need_weights=False)[0]
        return 100 * (pixels.mean((2, 3)) + 2 * mixed.mean(1)[:, :3])


def graph_model():
    """A node's own features would do, but its neighbours outvote them."""
    from torch_geometric.nn import GATConv

    class Gullible(nn.Module):
        def __init__(self):
            super().__init__()
            self.attention = GATConv(4, 4, bias=False, add_self_loops=False)
            self.attention.lin.weight.data = 3 * torch.eye(4)
            self.attention.att_src.data.fill_(0.1)
            self.attention.att_dst.data.fill_(0.1)

        def forward(self, x, edge_index):
            return x + self.attention(x, edge_index)

    return Gullible()


def graph(nodes=200):
    from torch_geometric.data import Data

    index = torch.arange(nodes)
    edges = torch.stack((index, (index + 4) % nodes))
    return Data(
        x=torch.eye(4)[index % 4],
        edge_index=torch.cat((edges, edges.flip(0)), 1),
        y=index % 4,
        train_mask=index < 20,
        val_mask=(index >= 20) & (index < 100),
        test_mask=index >= 100,
    )
