import json

import numpy as np
import pandas as pd
import pytest
from federate.federations import federate, watching, weights
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import codes

from leakgauge import InputError
from leakgauge.commands.federate.partition import training_rows
from leakgauge.data.records import Records
from leakgauge.data.splits import partition_clients, partition_clients_stably
from leakgauge.federated.horizontal.preprocessing import iblt
from leakgauge.federated.horizontal.preprocessing.server import PreprocessingServer
from leakgauge.federated.secagg.server import SecAggServer

LISTS = st.dictionaries(st.text(max_size=70).map(json.dumps), st.integers(1, 10**6), max_size=4)


@settings(max_examples=15)
@given(st.lists(LISTS, min_size=1, max_size=4))
def test_a_sum_of_sketches_gives_the_union_or_nothing(lists):
    total = sum(iblt.sketch(own, 2400) for own in lists)
    texts = set().union(*lists)
    assert iblt.recover(total) == {t: sum(own.get(t, 0) for own in lists) for t in texts}
    total[5] += 1
    assert iblt.recover(total) is None


def test_more_categories_than_the_first_sketch_holds():
    names = [f"code {at}" for at in range(750)]
    frame = pd.DataFrame({"code": np.repeat(names, 10), "site": np.arange(7500) // 2500})
    frame = pd.concat([frame, frame.tail(2)]).assign(y=lambda f: np.arange(len(f)) % 2)
    values = federate(
        frame, frame, label="y", site="site", rounds=1
    ).model.metadata.encoding.columns[0]
    assert len(values.values) == 255
    assert "code 749" in values.values


def staff(holders, job, amount, absent):
    """120 people with 12 records each, of whom the first `holders` have the job and the amount."""
    who = np.arange(1440) // 12
    a = np.random.default_rng(0).normal(size=len(who))
    frame = pd.DataFrame({"who": who, "site": who // 40, "a": a, "y": a > 0})
    few = who < holders
    return frame.assign(job=np.where(few, job, "clerk"), bonus=np.where(few, amount + who, absent))


def among(frame):
    return federate(frame, frame[-60:], label="y", site="site", person="who", rounds=1)


@pytest.mark.slow
@pytest.mark.parametrize(("holders", "absent"), [(1, np.nan), (9, np.nan), (1, 0), (9, -1)])
def test_what_few_people_hold_changes_nothing_that_leaves_a_site(holders, absent, monkeypatch):
    sent = []
    for job, amount in [("lighthouse keeper", 73125.5), ("astronaut", 410.0)]:
        with watching(monkeypatch) as (_, given):
            report = among(staff(holders, job, amount, absent))
        sent.append([report.model.metadata, *(update.values.tolist() for _, _, update in given)])
    assert sent[0] == sent[1]
    assert report.model.metadata.encoding.columns[1].values == ("clerk",)
    assert "unresolved_column" in codes(report)


@pytest.mark.slow
@pytest.mark.parametrize("lacking", [1, 9, 10])
def test_few_peoples_empty_cells_show_in_no_sum_and_no_input(lacking, monkeypatch):
    honest, sums = PreprocessingServer._sum, []

    def watched(self, order, size):
        sums.append((total := honest(self, order, size)).tolist())
        return total

    monkeypatch.setattr(PreprocessingServer, "_sum", watched)
    frame = staff(0, "clerk", 0, 4.0)
    frame.loc[frame.who % 40 >= 30, "bonus"] = 7
    full, before = among(frame).model.metadata.encoding, sums.copy()
    sums.clear()
    frame.loc[frame.who < lacking, "bonus"] = np.nan
    gappy = among(frame).model.metadata.encoding
    assert gappy.columns[2].flagged == (lacking == 10)
    assert (sums == before, gappy == full) == (lacking < 10,) * 2


def test_one_empty_cell_at_a_tiny_client_gives_no_input():
    x = np.random.default_rng(0).normal(70, 9, (24, 1))
    x[0] = np.nan
    data = x, np.arange(24) % 2
    assert not federate(data, data, clients=8, rounds=1).model.metadata.encoding.columns[0].flagged


def test_what_ten_people_hold_is_kept():
    frame = staff(10, "nurse", 500.0, np.nan)
    _, job, bonus = among(frame).model.metadata.encoding.columns
    assert job.values == ("clerk", "nurse")
    assert (bonus.centre, bonus.scale) == pytest.approx((504.5, np.arange(10).std()))


def test_one_odd_value_among_common_ones_is_clipped_and_the_column_kept():
    frame = staff(1, "clerk", 73125.5, 0)
    frame.loc[frame.who % 2 == 1, "bonus"] = 4
    report, rest = among(frame), frame.bonus[frame.who > 0]
    bonus = report.model.metadata.encoding.columns[2]
    assert (bonus.centre, bonus.high) == pytest.approx(
        (rest.mean(), rest.mean() + 6 * rest.std(ddof=0))
    )
    assert np.abs(weights(report)).max() < 10


def test_tiny_clients_get_the_scale_of_a_column_that_many_hold_between_them():
    x = np.random.default_rng(0).normal(70, 9, (24, 1))
    data = x, np.arange(24) % 2
    column = federate(data, data, clients=8, rounds=1).model.metadata.encoding.columns[0]
    assert (column.centre, column.scale) == pytest.approx((x.mean(), x.std()))
    with pytest.raises(InputError, match="Declare them with public="):
        federate((x[:9], data[1][:9]), data, clients=3)


@pytest.mark.parametrize("change", [{"min_survivors": 3}, {"cohort": ("east", "north", "west")}])
def test_a_site_joins_no_set_up_that_could_be_subtracted_from_another(change, monkeypatch):
    honest = SecAggServer.sum

    def lying(self, number, plan, **sent):
        return honest(self, number, plan.model_copy(update={"min_survivors": 3, **change}), **sent)

    monkeypatch.setattr(SecAggServer, "sum", lying)
    with pytest.raises(InputError, match="only with every other client"):
        federate()


@settings(max_examples=15)
@given(st.integers(2, 30), st.sampled_from([None, 0.001, 0.5, 100.0]), st.integers(0, 9))
def test_every_client_trains_on_something_and_people_stay_together(clients, alpha, seed):
    rng = np.random.default_rng(seed)
    person = rng.integers(200, size=400)
    records = Records(x=np.zeros((400, 1)), y=person % 3, classes=np.arange(3), person=person)
    training = person % 5 > 0
    owner = partition_clients(records, training, clients, alpha, rng)
    assert pd.Series(owner).groupby(person).nunique().max() == 1
    sizes = pd.Series(person[training]).groupby(owner[training]).nunique()
    assert len(sizes) == clients
    assert sizes.min() >= 2
    assert alpha or sizes.max() - sizes.min() <= 1


def test_dirichlet_shares_have_the_dirichlets_variance_in_the_holdout_too():
    y, training = np.arange(100_000) % 100, np.arange(100_000) < 50_000
    records = Records(x=np.zeros((len(y), 1)), y=y, classes=np.arange(100))
    owner = partition_clients(records, training, 10, 0.5, np.random.default_rng(0))
    own, held = (pd.crosstab(y[r], owner[r]).to_numpy() / 500 for r in (training, ~training))
    assert own.var() == pytest.approx(0.1 * 0.9 / (10 * 0.5 + 1), rel=0.15)
    np.testing.assert_allclose(own, held)


@pytest.mark.parametrize("alpha", [None, 0.5])
def test_under_dp_a_records_side_and_client_depend_on_no_other_record(alpha):
    def placed(records):
        training = training_rows(records, None, 0, private=True)
        return np.column_stack([training, partition_clients_stably(records, training, 4, alpha, 0)])

    # The further record brings a class that sorts first, and turns a column of integers to floats.
    x, y = pd.DataFrame({"age": np.arange(500)}), np.arange(500) % 2
    fewer = placed(Records(x=x, y=y, classes=np.array(["b", "c"])))
    x, y = pd.DataFrame({"age": [np.nan, *range(500)]}), np.append(0, y + 1)
    assert placed(Records(x=x, y=y, classes=np.array(["a", "b", "c"])))[1:].tolist() == [
        *fewer.tolist()
    ]
    assert fewer[:, 0].mean() == pytest.approx(0.8, abs=0.06)
    shares = pd.crosstab(y[1:], fewer[:, 1]).to_numpy() / 250
    assert (np.abs(shares - 0.25).max() < 0.1) == (alpha is None)
