from contextlib import nullcontext

import numpy as np
import pytest
import torch
from torch import nn

from leakgauge import InputError
from leakgauge.dp.accounting import GaussianEvent
from leakgauge.dp.dpsgd.layers import check_group_norms, replace_batch_norm
from leakgauge.dp.dpsgd.schedule import DpSgdSchedule
from leakgauge.dp.dpsgd.trainer import dpsgd_trainer
from leakgauge.dp.entropy import Entropy
from leakgauge.models.torch.private_training import PerRecordLoss
from leakgauge.stats.units import Units


class Odd(nn.Module):
    def __init__(self, run, **layers):
        super().__init__()
        self.run, self.layers = run, nn.ModuleDict({"a": nn.Linear(4, 4), **layers})

    def forward(self, x):
        return self.run(self.layers, x)


def _in_place(layers, x):
    out = layers.a(x)
    out += x
    return out


NETWORKS = {
    "dense": lambda: nn.Sequential(nn.Linear(4, 8), nn.ReLU(inplace=True), nn.Linear(8, 4)),
    "convolution": lambda: nn.Sequential(
        nn.Unflatten(1, (1, 2, 2)), nn.Conv2d(1, 4, 2), nn.GroupNorm(1, 4), nn.Flatten()
    ),
    "linear on several rows": lambda: nn.Sequential(
        nn.Unflatten(1, (2, 2)), nn.Linear(2, 2), nn.Flatten()
    ),
    "one layer twice": lambda: nn.Sequential(layer := nn.Linear(4, 4), nn.Tanh(), layer),
    "called twice": lambda: Odd(lambda m, x: m.a(m.a(x).tanh())),
    "weight outside its layer": lambda: Odd(lambda m, x: m.a(x) + 5 * x @ m.a.weight),
    "mixes records": lambda: Odd(lambda m, x: m.a(x + x.sum(0))),
    "unused layer": lambda: Odd(lambda m, x: m.a(x), b=nn.Linear(2, 2)),
    "batch second": lambda: Odd(lambda m, x: m.a(x[None])[0]),
    "in place": lambda: Odd(_in_place),
    "recurrent": lambda: Odd(lambda m, x: m.b(m.a(x)[None])[0][0], b=nn.LSTM(4, 4)),
    "embedding": lambda: Odd(
        lambda m, x: m.a(m.b((x > 0).long()).sum(1)), b=nn.Embedding(2, 4, padding_idx=0)
    ),
}


def losses_of(network):
    return PerRecordLoss(
        network, lambda out, y: nn.functional.cross_entropy(out, y, reduction="none")
    )


def data(n=40):
    torch.manual_seed(0)
    return [torch.randn(n, 4) * 3, torch.randint(4, (n,))]


def run(losses, batch, person=None, noise=1.0, rate=0.5, **settings):
    entry = GaussianEvent(noise=noise, rate=rate, steps=100)
    schedule = DpSgdSchedule(entry=entry, **{"learning_rate": 0.01} | settings)
    return dpsgd_trainer(
        losses, batch, Units.of(person, len(batch[0])), schedule, Entropy.seeded(0)
    )


def naive(losses, batch, limit):
    clipped = []
    for x, y in zip(*batch, strict=True):
        weights = [weight for weight in losses.parameters() if weight.requires_grad]
        parts = torch.autograd.grad(losses(x[None], y[None]), weights, materialize_grads=True)
        flat = torch.cat([part.flatten() for part in parts]).double()
        clipped.append(flat * min(1, limit / max(flat.norm(), 1e-30)))
    return torch.stack(clipped)


@pytest.mark.parametrize("kind", NETWORKS)
def test_the_sum_is_that_of_each_record_clipped_alone(kind):
    batch = data()
    losses = losses_of(NETWORKS[kind]())
    expected = naive(losses, batch, 0.7).sum(0)
    with run(losses, batch) as trainer:
        assert trainer.mechanism.clipped_sum(np.arange(40), 0.7)[0].allclose(expected, atol=1e-4)


def test_faults_that_a_probe_cannot_see_do_not_break_the_bound():
    def mixes_in_training(layers, x):
        return layers.a(x + x.roll(1, 0) if layers.training else x)

    hidden = Odd(lambda m, x: m.b(m.a(x) + 5 * x @ m.a.weight), b=nn.Linear(4, 4))
    nn.init.zeros_(hidden.layers.b.weight)
    for network in (Odd(mixes_in_training), hidden):
        batch, losses = data(), losses_of(network)
        with run(losses, batch, learning_rate=1.0) as trainer:
            trainer.step()
            total = trainer.mechanism.clipped_sum(np.arange(40), 0.7)[0]
            assert total.allclose(naive(losses, batch, 0.7).sum(0), atol=1e-4)


def test_ordinary_layers_go_through_opacus_and_are_left_without_its_hooks():
    losses = losses_of(NETWORKS["convolution"]())
    with run(losses, data()) as trainer:
        trainer.step()
        assert losses.network[1]._backward_hooks
    assert not losses.network[1]._backward_hooks


@pytest.mark.parametrize("frozen", [None, "0.weight", "0.bias"])
def test_linear_layers_are_clipped_in_one_backward_pass(frozen, monkeypatch):
    batch, network = data(), nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 4, bias=False))
    if frozen:
        network.get_parameter(frozen).requires_grad_(False)
    losses = losses_of(network)
    expected, passes, real = naive(losses, batch, 0.7).sum(0), [], torch.autograd.grad
    with run(losses, batch) as trainer:
        monkeypatch.setattr(torch.autograd, "grad", lambda *a: passes.append(a) or real(*a))
        assert trainer.mechanism.clipped_sum(np.arange(40), 0.7)[0].allclose(expected, atol=1e-4)
    assert len(passes) == 1
    assert not network[0]._forward_hooks


@pytest.mark.parametrize("kind", ["dense", "convolution", "called twice"])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_record_that_is_not_finite_counts_for_nothing(kind, bad):
    batch = data()
    losses = losses_of(NETWORKS[kind]())
    expected = naive(losses, [part[1:] for part in batch], 1).sum(0)
    batch[0][0, 2] = bad
    with run(losses, batch) as trainer:
        assert trainer.mechanism.clipped_sum(np.arange(40), 1)[0].allclose(expected, atol=1e-4)


def test_people_are_sampled_whole_and_move_the_sum_by_one_norm():
    batch, person = data(), np.arange(40) // 10
    losses = losses_of(NETWORKS["dense"]())
    expected = naive(losses, batch, 0.1)[:10].mean(0)
    with run(losses, batch, person) as trainer:
        assert trainer.mechanism.clipped_sum(np.arange(10), 0.1)[0].allclose(expected, atol=1e-6)
        sizes = {len(trainer.mechanism.sample()) for _ in range(200)}
    assert sizes == {0, 10, 20, 30, 40}


def test_batches_are_poisson_at_the_rate_that_is_accounted_for():
    # A loader of 300 out of 1,000 has 4 batches, which would suggest a rate of 0.25.
    with run(losses_of(nn.Linear(4, 4)), data(1000), rate=0.3) as trainer:
        sizes = np.array([len(trainer.mechanism.sample()) for _ in range(2000)])
    assert (sizes.mean(), sizes.var()) == (
        pytest.approx(300, abs=1.5),
        pytest.approx(210, rel=0.12),
    )


@pytest.mark.parametrize("adaptive", [False, True])
def test_an_empty_batch_gets_the_full_noise_and_counts_as_a_step(adaptive):
    losses = losses_of(nn.Linear(4, 40))
    with run(losses, data(), noise=2.0, rate=1e-9, adaptive=adaptive, clip=5.0) as trainer:
        released = [trainer.step() for _ in range(600)]
    assert trainer.done == 600
    precision = 1 / torch.stack([each.gradient for each in released]).var().item()
    if adaptive:
        # The count moves by a half where the sum moves by one.
        precision += 0.25 / np.var([each.surplus for each in released])
    assert precision**-0.5 == pytest.approx(2.0, rel=0.01)
    assert all(weight.isfinite().all() for weight in losses.parameters())


def test_adaptive_clipping_finds_the_median_norm():
    batch = data(400)
    losses = losses_of(nn.Linear(4, 4))
    median = naive(losses, batch, 1e9).norm(dim=1).median().item()
    with run(losses, batch, adaptive=True, clip=0.05, learning_rate=0) as trainer:
        for _ in range(100):
            trainer.step()
    assert trainer.clip == pytest.approx(median, rel=0.1)


def test_the_rate_warms_up_and_then_decays():
    schedule = DpSgdSchedule(entry=GaussianEvent(noise=1, steps=100), learning_rate=2)
    assert [schedule.rate_at(step) for step in (0, 4, 52.5, 100)] == pytest.approx([0.4, 2, 1, 0])


@pytest.mark.parametrize("affine", [True, False])
def test_batch_norm_gives_way_to_a_norm_that_keeps_records_apart(affine):
    network = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8, affine=affine))
    assert replace_batch_norm(network) == ["1"]
    x = data()[0]
    assert network(x)[:2].allclose(network(x[:2]), atol=1e-5)
    assert network(x).std(dim=0).min() > 0.1


def test_a_network_that_keeps_figures_from_its_input_is_refused():
    network = Odd(lambda m, x: (m.a.seen.copy_(x[0]), m.a(x))[1])
    network.layers.a.register_buffer("seen", torch.zeros(4))
    with pytest.raises(InputError, match="seen"), run(losses_of(network), data()):
        pass


@pytest.mark.parametrize("frozen", [False, True])
def test_a_write_that_one_record_causes_is_refused_in_its_own_batch(frozen):
    class Remembers(nn.Linear):
        def forward(self, x):
            if (x > 99).any():
                self.bias.data[0] = 7
            return super().forward(x)

    network, batch = Remembers(4, 4), data()
    network.bias.requires_grad_(not frozen)
    batch[0][1, 0] = 100
    with run(losses_of(network), batch, rate=1) as trainer:
        trainer.mechanism.clipped_sum(np.arange(2, 40), 1)
        with pytest.raises(InputError, match="bias"):
            trainer.step()


@pytest.mark.parametrize("kind", [nn.Embedding, nn.EmbeddingBag])
def test_an_embedding_with_max_norm_is_refused(kind):
    network = Odd(lambda m, x: m.a(x), b=kind(9, 4, max_norm=50.0))
    with pytest.raises(InputError, match="max_norm"), run(losses_of(network), data()):
        pass


@pytest.mark.parametrize("mode", ["zeros", "reflect", "replicate", "circular"])
def test_an_image_with_a_bright_edge_moves_the_sum_by_one_norm(mode):
    torch.manual_seed(0)
    x = nn.functional.pad(torch.randn(40, 1, 2, 2), (2, 2, 2, 2))
    x[1] = 30 * (x[1] == 0)
    convolution = nn.Conv2d(1, 2, 3, padding=1, padding_mode=mode)
    last = nn.Linear(72, 4).requires_grad_(False)
    losses = losses_of(nn.Sequential(convolution, nn.Flatten(), last))
    with run(losses, [x, last(convolution(x).flatten(1)).argmin(1)]) as trainer:
        assert trainer.mechanism.clipped_sum(np.array([1]), 0.1)[0].norm() == pytest.approx(0.1)


def test_settings_and_hooks_that_a_probe_can_miss_keep_records_apart():
    # The probe's rows hold different tokens, and the others share one.
    tokens = torch.zeros(40, 1, dtype=torch.int64)
    tokens[np.linspace(0, 39, 8).astype(int), 0] = torch.arange(1, 9)
    by_frequency = nn.Sequential(nn.Embedding(9, 4, scale_grad_by_freq=True), nn.Flatten())
    hooked = nn.Sequential(nn.Linear(4, 4))
    hooked.register_forward_pre_hook(lambda _, x: x[0] + (len(x[0]) > 20) * x[0].sum(0))
    for network, batch in ((by_frequency, [tokens, data()[1]]), (hooked, data())):
        losses = losses_of(network)
        expected = naive(losses, batch, 0.7).sum(0)
        with run(losses, batch) as trainer:
            total = trainer.mechanism.clipped_sum(np.arange(40), 0.7)[0]
        assert total.allclose(expected, atol=1e-4)


@pytest.mark.parametrize(
    ("layers", "refused"),
    [
        ([nn.BatchNorm1d(4), nn.Linear(4, 4)], "the inputs"),
        ([nn.Tanh(), nn.Unflatten(1, (1, 2, 2)), nn.BatchNorm2d(1)], "the inputs"),
        ([nn.Linear(4, 1), nn.BatchNorm1d(1)], "so few values"),
        ([nn.Linear(4, 8).requires_grad_(False), nn.BatchNorm1d(8)], None),
    ],
)
def test_a_stand_in_for_batch_norm_that_would_erase_the_signal_is_refused(layers, refused):
    network = nn.Sequential(*layers)
    with pytest.raises(InputError, match=refused) if refused else nullcontext():
        check_group_norms(network, replace_batch_norm(network), data()[0])
