import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from leakgauge.attacks.reconstruction.analytic import apportion
from leakgauge.attacks.reconstruction.domain import ImageDomain, TableDomain
from leakgauge.commands.gradients.reconstruct import scoring
from leakgauge.data.schema import Schema


def test_ssim_agrees_with_a_window_by_window_computation():
    rng = np.random.default_rng(0)
    a = rng.random((1, 2, 13, 14))
    b = (a + rng.normal(0, 0.2, a.shape)).clip(0, 1)
    bell = np.exp(-(np.arange(-5, 6) ** 2) / (2 * 1.5**2))
    w, values = np.outer(bell, bell).ravel(), []
    for c, i, j in itertools.product(range(2), range(3), range(4)):
        p, q = (image[0, c, i : i + 11, j : j + 11].ravel() for image in (a, b))
        m, n = np.average(p, weights=w), np.average(q, weights=w)
        cov = np.cov(p, q, aweights=w, bias=True)
        top = (2 * m * n + 1e-4) * (2 * cov[0, 1] + 9e-4)
        values.append(top / ((m * m + n * n + 1e-4) * (cov.trace() + 9e-4)))
    assert scoring.ssim(a, b) == pytest.approx([np.mean(values)])


def test_images_are_matched_and_psnr_is_capped():
    truth = torch.tensor([0.2, 0.8]).view(2, 1, 1, 1).expand(2, 1, 4, 4)
    guess = torch.stack([truth[1], truth[0] + 0.1])
    scored = scoring.score(ImageDomain(shape=(1, 4, 4), low=0, high=1), truth, guess)
    assert scored.metrics["psnr"] == pytest.approx([20, 100])
    assert scored.metrics["ssim"] == pytest.approx([0.1201 / 0.1301, 1], abs=1e-5)


def test_a_number_counts_within_its_tolerance_and_a_missing_one_only_as_missing():
    def encoded(a, b, c):
        return torch.from_numpy(schema.encode(pd.DataFrame({"a": a, "b": b, "c": c})))

    columns = {"a": [0.0, 1, 2, 3], "b": [1, 2, 3, np.nan], "c": list("xyzx")}
    schema, sd = Schema.of(pd.DataFrame(columns)), np.std(columns["a"])
    cells = TableDomain.of(encoded(**columns), schema)
    guesses = encoded([1 + 0.31 * sd, 1 + 0.33 * sd, 1, 1], [np.nan, np.nan, 2, 2], list("xxxy"))
    agreement = cells.agreement(encoded([1.0], [np.nan], ["x"]), guesses, scoring.TOLERANCE)
    assert (agreement[0] * 3).tolist() == pytest.approx([3, 2, 2, 1])


def test_a_category_that_the_user_encoded_is_one_cell():
    x = torch.cat([torch.eye(3).repeat(4, 1), torch.arange(12.0)[:, None]], dim=1)
    cells = TableDomain.of(x, None, ["w_a", "w_b", "w_c", "age"])
    assert [column.inputs for column in cells.columns] == [(0, 1, 2), (3,)]
    assert cells.snap(torch.tensor([[0.3, 0.4, 0.3, 99]])).tolist() == [[0, 1, 0, 11]]


def test_trials_that_all_agree_leave_room_for_doubt():
    assert scoring.trial_rate([0.0] * 10, 8).high == pytest.approx(1 - 0.025**0.1)
    assert not scoring.trial_mean([5.0], 0, 100).below(99)


@given(st.lists(st.floats(-1, 2), min_size=2, max_size=6), st.integers(1, 20))
def test_label_counts_fill_the_batch(shares, total):
    counts = apportion(torch.tensor(shares), total)
    assert counts.sum() == total
    assert counts.min() >= 0
