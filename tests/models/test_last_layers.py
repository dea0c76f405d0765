import pytest
import torch
from torch import nn

from leakgauge.models.torch import gradient_norms as norms

RECORDS = 6


class Network(nn.Module):
    """Token ids to two logits. `between` runs the dense layer `inner` in some way."""

    def __init__(self, between, head=None):
        super().__init__()
        self.table, self.first = nn.Embedding(50, 40), nn.Linear(40, 4)
        self.inner, self.norm = nn.Linear(4, 4), nn.LayerNorm(4)
        self.head, self.between = head or nn.Linear(4, 2), between

    def forward(self, x):
        hidden = self.between(self.inner, self.first(self.table(x)).tanh())
        return self.head(self.norm(hidden).mean(dim=1))


def margin(output, y):
    return (output[:, 1] - output[:, 0]) * (2 * y - 1)


def naive(network, layers, x, y):
    weights, found = [w for layer in layers for w in layer.parameters()], []
    for record, label in zip(x, y, strict=True):
        parts = torch.autograd.grad(margin(network(record[None]), label)[0], weights)
        found.append(float(torch.cat([part.flatten() for part in parts]).norm()))
    return found


def batch(positions=RECORDS):
    torch.manual_seed(0)
    return torch.randint(50, (RECORDS, positions)), torch.arange(RECORDS) % 2


@pytest.mark.parametrize("positions", [2, RECORDS])
@pytest.mark.parametrize(
    ("between", "closed"),
    [
        (lambda layer, h: layer(h), True),
        (lambda layer, h: layer(h).relu_(), True),
        (lambda layer, h: layer(layer(h)), False),
        (lambda layer, h: layer(input=h), False),
        (lambda layer, h: layer(h.transpose(0, 1)).transpose(0, 1), False),
        (lambda layer, h: layer(h.flatten(0, 1)).view_as(h), False),
        (lambda layer, h: layer(h) @ layer.weight, False),
    ],
)
def test_a_large_network_gives_the_norm_of_its_last_dense_layers(
    between, closed, positions, monkeypatch
):
    monkeypatch.setattr(norms, "MAX_WEIGHTS", 100)
    x, y = batch(positions)
    network, passes = Network(between), []
    expected = naive(network, [network.head, network.inner], x, y)
    network.table.requires_grad_(False)
    network.register_forward_hook(lambda *_: passes.append(1))
    assert norms.gradient_norms(network, margin, x, y).tolist() == pytest.approx(expected, rel=1e-4)
    assert (len(passes) < RECORDS) == closed
    assert [name for name, w in network.named_parameters() if not w.requires_grad] == [
        "table.weight"
    ]


def test_the_last_layer_counts_whatever_its_kind_and_size(monkeypatch):
    monkeypatch.setattr(norms, "MAX_WEIGHTS", 1)
    x, y = batch()
    head = nn.Sequential(nn.Unflatten(1, (1, 4)), nn.Conv1d(1, 2, 4), nn.Flatten())
    network = Network(lambda layer, h: layer(h), head)
    expected = naive(network, [head], x, y)
    assert norms.gradient_norms(network, margin, x, y).tolist() == pytest.approx(expected, rel=1e-4)


def test_torchs_own_transformer_is_large_past_a_million_weights():
    x, y = batch(3)
    for width, whole in ((8, True), (416, False)):
        block = nn.TransformerEncoderLayer(width, 2, width, dropout=0, batch_first=True)
        head = nn.Linear(3 * width, 2)
        network = nn.Sequential(nn.Embedding(50, width), block, nn.Flatten(), head).eval()
        expected = naive(
            network, [network] if whole else [head, block.linear2, block.linear1], x, y
        )
        measured = norms.gradient_norms(network, margin, x, y).tolist()
        assert measured == pytest.approx(expected, rel=1e-3)
