"""Each defence against its definition."""

import gc

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from leakgauge import InputError
from leakgauge.dp.entropy import Entropy
from leakgauge.federated.horizontal.defences import parse_defence
from leakgauge.federated.horizontal.local_sgd import LocalSgd, flatten, local_update, mean_gradient
from leakgauge.models.torch.model import TorchModel

ALL = ["none", "clip", "prune", "sign", "quantise", "adversarial", "vib", "dp"]


def model_of(*middle):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(6, 40), *middle, nn.Tanh(), nn.Linear(40, 2))
    return TorchModel(network=network, encode=torch.as_tensor, columns=np.arange(2))


def batch(rows=8):
    generator = torch.Generator().manual_seed(1)
    return 3 * torch.randn(rows, 6, generator=generator), torch.arange(rows) % 2


def sent(model, text, entropy=None):
    defence = parse_defence(text) if isinstance(text, str) else text
    local = LocalSgd(learning_rate=1.0)
    return local_update(
        model, flatten(model.network), *batch(), local, defence=defence, entropy=entropy
    )


def finished(text, update, seed=0):
    return parse_defence(text).finish(update, Entropy.seeded(seed))


def test_a_defence_keeps_its_name_and_takes_its_settings():
    defence = parse_defence("DP: noise=4, clip=2")
    assert (defence.name, defence.noise, defence.clip) == ("DP: noise=4, clip=2", 4, 2)
    assert parse_defence("dp:noise=4").clip == 1
    assert [parse_defence(text).spent(3) is not None for text in ALL] == [False] * 7 + [True]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("quantize", "Did you mean 'quantise'"),
        ("dp:4", "NAME=VALUE"),
        ("dp:noise=0,5", "NAME=VALUE"),
        ("dp:sigma=4", "no setting 'sigma'"),
        ("dp:noise=1,noise=2", "twice"),
        ("dp:noise=0", "above 0"),
        ("dp:noise=nan", "finite"),
        ("dp:noise=1e-9", "at least"),
        ("dp:clip=inf", "finite"),
        ("dp:noise=much", "'much'"),
        ("prune:share=99", "fraction"),
        ("quantise:bits=2.5", "whole number"),
        ("sign:bits=1", "takes no settings"),
        ("adversarial:aim=x", "aim cannot be"),
        ("vib:beta=-1", "above 0"),
        ("", "Use one of"),
    ],
)
def test_bad_text_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_defence(text)


def test_the_transforms_on_known_values():
    update = torch.tensor([3.0, -4.0, 0.0, 1.0])
    assert finished("sign", update).tolist() == [2, -2, 0, 2]
    assert finished("prune:share=0.5", update).tolist() == [3, -4, 0, 0]
    assert finished("clip:norm=2.5", update[:2]).tolist() == [1.5, -2]
    assert finished("clip:norm=9", update).equal(update)


def test_quantising_uses_few_levels_and_has_no_bias():
    update = torch.linspace(-1, 1, 50)
    many = finished("quantise:bits=3", update.repeat(4000, 1))
    assert len(many.unique()) == 7
    assert many.mean(dim=0).allclose(update, atol=0.015)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.sampled_from(ALL), st.integers(1, 40), st.sampled_from([0.0, 1e-20, 1.0, 1e12]))
def test_any_update_stays_finite_and_zero_stays_zero(text, size, scale):
    result = finished(text, scale * torch.linspace(-1, 2, size))
    assert result.shape == (size,)
    assert result.isfinite().all()
    assert scale or not result.any()


def test_the_perturbation_is_bounded_and_misleads_its_stand_in():
    generator = torch.Generator().manual_seed(0)
    means = 0.2 * torch.randn(2, 500, generator=generator)
    truth = torch.arange(1000) % 2
    updates = means[truth] + torch.randn(1000, 500, generator=generator)
    defence = parse_defence("adversarial")
    aimed = defence.aimed(means).finish(updates, Entropy.seeded(0))
    plain = defence.finish(updates, Entropy.seeded(0))

    def right(seen):
        return (torch.cdist(seen, means).argmin(dim=1) == truth).float().mean()

    assert right(updates) > 0.99
    assert right(aimed) == pytest.approx(0.5, abs=0.05)
    assert (plain * updates).sum() < 0.6 * updates.square().sum()
    for seen in (aimed, plain):
        assert ((seen - updates).abs() <= updates.abs().mean(dim=1, keepdim=True) + 1e-5).all()


def test_the_bottleneck_adds_its_divergence_to_the_loss():
    model = model_of()
    low, high = (sent(model, f"vib:beta={beta}", Entropy.seeded(0)) for beta in (0.5, 1.5))
    hidden = model.network[:-1](batch()[0])
    normal = torch.distributions.Normal
    divergence = torch.distributions.kl_divergence(normal(hidden, 1), normal(0, 1))
    weights = list(model.network.parameters())
    parts = torch.autograd.grad(divergence.sum(dim=1).mean(), weights, materialize_grads=True)
    assert (low - high).allclose(nn.utils.parameters_to_vector(parts), atol=1e-4)
    assert not sent(model, "vib").equal(sent(model, "vib"))
    assert not model.network[-1]._forward_pre_hooks


def test_dp_clips_each_record_and_adds_the_stated_noise():
    model, (x, y) = model_of(), batch()
    each = torch.stack([mean_gradient(model, x[[at]], y[[at]]) for at in range(8)])
    assert (each.norm(dim=1) > 2).any()
    total = (each * (2 / each.norm(dim=1, keepdim=True)).clamp(max=1)).sum(dim=0)
    noise = torch.tensor(Entropy.seeded(3).normal(len(total)), dtype=torch.float32)
    update = sent(model, "dp:noise=4,clip=2", Entropy.seeded(3))
    assert update.allclose(-(total + 4 * 2 * noise) / 8, atol=1e-5)
    # Without a generator of the test's own, the noise is the operating system's.
    assert not sent(model, "dp").equal(sent(model, "dp"))


def test_dp_follows_the_weights_and_lets_the_network_go():
    model, defence = model_of(), parse_defence("dp")
    sent(model, defence)
    model.network[0].weight.data *= -2
    assert sent(model, defence, Entropy.seeded(0)).equal(sent(model, "dp", Entropy.seeded(0)))
    del model
    gc.collect()
    assert not defence._copies


def test_dp_sends_no_batch_statistics():
    model = model_of(nn.BatchNorm1d(40))
    assert sent(model, "none")[-80:].any()
    assert not sent(model, "dp")[-80:].any()
