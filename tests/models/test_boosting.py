"""leakgauge's own boosted trees: their sums, their sensitivity, their accounting and their file."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from samples import blobs, people, xy
from scipy.stats import norm
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import brier_score_loss, r2_score, roc_auc_score

from leakgauge.commands.audit.model_file import attack_file
from leakgauge.data.records import Records
from leakgauge.data.schema import Schema
from leakgauge.dp import bounded_sums
from leakgauge.dp.entropy import Entropy
from leakgauge.dp.preprocessing import PublicDomains
from leakgauge.errors import InputError
from leakgauge.models.boosting.bins import Binning, NumberBins
from leakgauge.models.boosting.config import BoostingConfig
from leakgauge.models.boosting.equations import find_parts
from leakgauge.models.boosting.grower import Grower
from leakgauge.models.boosting.model import BoostedTrees, BoostingRecipe
from leakgauge.models.boosting.saved import SavedTrees
from leakgauge.models.boosting.splits import split_gains
from leakgauge.models.boosting.sums import Site, SumRequest
from leakgauge.models.boosting.training import grow, plan_private_trees
from leakgauge.models.boosting.trees import Objective
from leakgauge.stats.units import Units


def labelled(x, y, person=None):
    if np.asarray(y).dtype.kind == "f":
        return Records(x=x, y=np.asarray(y), classes=None, person=person)
    classes, codes = np.unique(y, return_inverse=True)
    return Records(x=x, y=codes, classes=classes, person=person)


def amounts(n, seed=0):
    """A skewed number to predict, whose mean a clipped gradient would miss."""
    x, _ = blobs(n, seed)
    return x, 50 + 10 * x[:, 0] + 8 * np.random.default_rng(seed).exponential(size=n)


def stays(patients, seed=0, most=8):
    """Hospital stays, of which the frail have the most."""
    rng = np.random.default_rng(seed)
    frail = rng.random(patients) < 0.15
    person = np.repeat(np.arange(patients), np.where(frail, most, 1))
    x = rng.normal(size=(len(person), 3))
    risk = np.where(frail[person], 0.3, 0.03) * np.where(x[:, 0] > 0, 1.5, 0.5)
    return labelled(x, rng.random(len(person)) < risk, person)


def plan(records, epsilon=3, seed=0, public=None, **param):
    declared, entropy = PublicDomains.load(public), Entropy.seeded(seed)
    options = {"epsilon": epsilon, "delta": 1e-5, "declared": declared, "entropy": entropy}
    return plan_private_trees(records, "y", {"trees": 60} | param, **options)[0]


def train(records, seed=0, **settings):
    return BoostedTrees(
        grow(plan(records, seed=seed, **settings), records, Entropy.seeded(seed + 1))
    )


def exact_plan(records, **config):
    return SavedTrees(
        config=BoostingConfig(**config),
        binning=Binning.of(Schema.of(records.x), 32),
        objective=Objective(classes=tuple(records.classes.tolist())),
    )


TASKS = {
    "two classes": lambda n: labelled(*xy(people(n))),
    "three classes": lambda n: labelled(*blobs(n, classes=3)),
    "numbers": lambda n: labelled(*amounts(n)),
    "people": stays,
}
EVERY_TASK = pytest.mark.parametrize("task", TASKS)


def test_bounded_sums_agree_with_clipping_each_persons_table():
    rng = np.random.default_rng(0)
    cell, terms, person = (
        rng.integers(4, size=90),
        rng.normal(size=(2, 90)),
        rng.integers(40, size=90),
    )
    wanted = np.zeros((2, 4))
    for who in set(person):
        table = np.zeros((2, 4))
        for row in np.flatnonzero(person == who):
            table[:, cell[row]] += terms[:, row]
        wanted += table * min(1, 1.5 / np.linalg.norm(table))
    found = bounded_sums.bounded_sums(cell, terms, 4, Units.of(person, 90), 1.5)
    assert found == pytest.approx(wanted)


def test_a_lone_person_with_many_records_does_not_show_in_the_sizes():
    units = Units(np.repeat(np.arange(3001), [1] * 2000 + [4] * 1000 + [900]))
    sizes = bounded_sums.noisy_sizes(units, 10, Entropy.seeded(0))
    assert sizes.most == 4
    assert 0 < abs(sizes.records - (2000 + 3.5 * 1000)) < 150


@pytest.mark.parametrize("classes", [2, 3, 10])
def test_one_record_of_a_class_is_never_clipped(classes):
    objective, rng = Objective(classes=tuple(range(classes))), np.random.default_rng(0)
    scores = rng.normal(size=(objective.outputs, 50_000)) * rng.uniform(0, 8, 50_000)
    norms = np.linalg.norm(objective.terms(scores, rng.integers(classes, size=50_000)), axis=0)
    assert 0.999 < norms.max() <= 1 + 1e-12


@EVERY_TASK
def test_the_ledger_counts_the_noise_on_every_sum_that_training_sees(task, monkeypatch):
    records, seen = TASKS[task](2500), []
    planned, add = plan(records, surveys=2, trees=10, batch=3), bounded_sums.add_noise
    ask = Grower.ask
    monkeypatch.setattr(Grower, "ask", lambda self: seen.append([ask(self)]) or seen[-1][0])

    def watched(sums, spread, entropy):
        noisy = add(sums, spread, entropy)
        seen[-1].append((noisy - sums).ravel() / spread)
        seen[-1].append(spread)
        return noisy

    monkeypatch.setattr(bounded_sums, "add_noise", watched)
    grow(planned, records, Entropy.seeded(1))
    noise = np.concatenate([drawn for _, drawn, _ in seen])
    assert noise.all()
    assert noise.std() == pytest.approx(1, abs=0.1)
    ledger = planned.guarantee.ledger
    before = [e for e in ledger.entries if e.name in ("classes", "preprocessing", "sizes")]
    squares = sum(len(asked.queries) * (asked.clip / spread) ** 2 for asked, _, spread in seen)
    mu, epsilon = (squares + sum(e.noise**-2 for e in before)) ** 0.5, 3 - ledger.pure
    # Balle and Wang's exact δ of the Gaussian mechanism.
    delta = norm.cdf(mu / 2 - epsilon / mu) - np.exp(epsilon) * norm.cdf(-mu / 2 - epsilon / mu)
    assert 0.95e-5 < delta + ledger.reserved <= 1e-5
    assert 2.99 < planned.guarantee.epsilon <= 3


@EVERY_TASK
def test_the_sums_of_several_sites_add_up_to_the_pooled_ones(task):
    records = TASKS[task](2000)
    planned = plan(records, surveys=1, trees=6, batch=3)
    parts = [records.take(np.flatnonzero(records.units.codes % 3 == at)) for at in range(3)]
    pooled, grower = Site(records, planned.binning, planned.objective), Grower(planned, rng())
    while not grower.finished:
        request = grower.ask()
        sent = SumRequest.model_validate_json(request.model_dump_json())
        total = sum(Site(part, planned.binning, planned.objective).sums(sent) for part in parts)
        assert total.shape == request.shape(planned.binning, planned.objective)
        assert total == pytest.approx(pooled.sums(request))
        grower.tell(request, total)


def rng():
    return np.random.default_rng(0)


def test_without_privacy_the_trees_match_histogram_boosting():
    records, (x, y) = labelled(*blobs(3000)), blobs(3000, 1)
    ours = BoostedTrees(grow(exact_plan(records, trees=40, depth=2), records, Entropy.seeded(0)))
    theirs = HistGradientBoostingClassifier(max_iter=40, max_depth=3).fit(records.x, records.y)
    ours, theirs = (roc_auc_score(y, model.predict_proba(x)[:, 1]) for model in (ours, theirs))
    assert ours > theirs - 0.01 > 0.8


def test_the_best_split_sends_missing_values_where_they_belong():
    gradients = np.array([[[5.0, 5, -5, -5, 5]]])
    bins = NumberBins(name="x", edges=(1, 2, 3))
    right, gains = split_gains(bins, gradients, np.ones((1, 1, 5)), ridge=1e-9)
    assert right[gains.argmax()].tolist() == [False, False, True, True, False]
    assert gains.max() == pytest.approx(15**2 / 3 + 10**2 / 2 - 5**2 / 5)


def test_private_trees_use_categories_and_missing_values():
    frame = people(4000)
    y = frame.weight.isna() | (frame.ward == "east")
    model = train(labelled(xy(frame)[0], y))
    assert (model.predict(xy(frame)[0]) == y).mean() > 0.98


def test_a_regression_is_accurate_and_has_the_true_mean():
    model, (x, y) = train(labelled(*amounts(5000))), amounts(20_000, 1)
    assert r2_score(y, model.predict(x)) > 0.5
    assert model.predict(x).mean() == pytest.approx(y.mean(), abs=0.4)


def test_each_of_several_classes_gets_its_true_share():
    x, y = blobs(6000, classes=4)
    y = np.where((y > 1) & (np.arange(6000) % 3 > 0), 0, y)
    shares = train(labelled(x, y)).predict_proba(x).mean(axis=0)
    assert shares == pytest.approx(np.bincount(y) / len(y), abs=0.01)


@pytest.mark.parametrize("most", [8, 30])
def test_the_mean_risk_is_true_although_clipping_holds_back_the_frail(most):
    records = stays(12_000, most=most)
    model = train(records)
    risk = model.predict_proba(records.x)[:, 1]
    assert risk.mean() == pytest.approx(records.y.mean(), abs=0.01)
    assert brier_score_loss(records.y, risk) < records.y.var()
    before = model.saved.model_copy(update={"rounds": model.saved.rounds[:60]})
    assert BoostedTrees(before).predict_proba(records.x)[:, 1].mean() < records.y.mean() - 0.02


@pytest.mark.parametrize(("weights", "share"), [("balanced", 0.5), ({"True": 3}, 0.25)])
def test_class_weights_move_the_risk_as_in_scikit_learn(weights, share):
    x = rng().normal(size=(10_000, 2))
    model = train(labelled(x, np.arange(10_000) % 10 == 0), class_weight=weights)
    assert model.predict_proba(x)[:, 1].mean() == pytest.approx(share, abs=0.03)


def test_the_file_holds_no_rare_category_class_or_extreme_value():
    frame = people(3000)
    frame.loc[0, ["ward", "y", "dose"]] = "isolation", "exotic", 987654.0
    model = train(labelled(*xy(frame)))
    assert not any(word in model.saved.to_bytes() for word in (b"isolation", b"exotic"))
    assert max(model.saved.binning.columns[1].edges) < 100
    assert model.classes_.tolist() == ["ill", "well"]


def test_declared_columns_cost_nothing_and_are_listed_as_public():
    public = {"age": [18, 90], "dose": [-3, 3], "weight": [40, 100], "ward": ["east", "north"]}
    planned = plan(labelled(*xy(people(300))), public=public | {"y": ["ill", "well"]})
    assert [e.name for e in planned.guarantee.ledger.entries] == ["class balance", "leaves"]
    assert planned.binning.columns[0].edges == pytest.approx(np.linspace(18, 90, 33)[1:-1])
    assert "weight" in planned.guarantee.public[-1]


@EVERY_TASK
def test_the_leaf_equations_hold_for_the_true_members_within_the_stated_noise(task):
    records = TASKS[task](3000)
    member = records.units.codes % 2 == 0
    model = train(records.take(np.flatnonzero(member)), epsilon=50, trees=40)
    given, read = find_parts(model.saved, records, member)
    errors = []
    for sums in (sums for tree in read(model, given).trees for sums in tree.sums):
        found = np.bincount(sums.group, sums.term * member, len(sums.total))
        known = np.isfinite(sums.total)
        errors += [(found - sums.total)[known] / sums.error[known]]
    # An empty leaf whose noisy Hessian was raised to 0 has less error than is allowed for.
    assert 0.8 < np.concatenate(errors).std() < 1.05


def test_the_attack_on_the_file_finds_the_members_unless_there_is_noise():
    x, y = blobs(600)
    records, member = labelled(x, y), np.arange(600) < 300
    training = records.take(np.arange(300))
    public = {str(at): [-3, 3] for at in range(5)}
    exact = BoostedTrees(grow(exact_plan(training, trees=60), training, Entropy.seeded(0)))
    leaks = [
        roc_auc_score(member, attack_file(model, records, member).signals["leaf_statistics"])
        for model in (exact, *(train(training, epsilon=e, public=public) for e in (100, 1)))
    ]
    assert leaks[0] > 0.95 > leaks[1] > 0.65 > 0.6 > leaks[2]


def test_only_exact_sums_vouch_for_a_training_set():
    records, member = labelled(*blobs(4000)), np.arange(4000) < 2000
    training = records.take(np.arange(2000))
    exact = BoostedTrees(grow(exact_plan(training, trees=5), training, Entropy.seeded(0)))
    assert attack_file(exact, records, member).fits == [("BoostedTrees", "holds")]
    assert attack_file(exact, records, ~member).fits == [("BoostedTrees", "swapped")]
    assert attack_file(train(training, trees=5), records, member).fits == []


def test_references_repeat_by_seed_and_claim_nothing():
    records = labelled(*blobs(2000))
    recipe = BoostingRecipe.of(train(records, trees=5).saved)
    first, again, other = (recipe.fit(records, seed).saved for seed in (1, 1, 2))
    assert first == again != other
    assert first.guarantee is None
    assert first.rounds[0].spread > 1


@pytest.fixture(scope="module")
def trained():
    return train(labelled(*xy(people(2000))), trees=4)


def test_a_saved_model_predicts_what_a_plain_walk_through_its_json_gives(trained):
    content, x = json.loads(trained.saved.to_bytes()), xy(people(40, 1))[0]
    x.loc[0, "ward"], x.loc[1, "dose"] = "unseen", np.inf

    def bin_of(column, value):
        if column["kind"] == "category":
            return [*column["values"], value].index(value)
        edges = column["edges"]
        return sum(value > edge for edge in edges) if np.isfinite(value) else len(edges) + 1

    def risk(row):
        bins = [bin_of(c, row[c["name"]]) for c in content["binning"]["columns"]]
        score = content["base"][0]
        for tree in (tree for each in content["rounds"] for tree in each["trees"]):
            leaf = "".join(split["right"][bins[split["column"]]] for split in tree["splits"])
            score += tree["values"][0][int(leaf or "0", 2)]
        return 1 / (1 + np.exp(-score))

    loaded = BoostedTrees(SavedTrees.from_bytes(trained.saved.to_bytes(), "model.trees"))
    wanted = [risk(row) for _, row in x.iterrows()]
    assert loaded.predict_proba(x[x.columns[::-1]])[:, 1] == pytest.approx(wanted)
    assert loaded.saved.guarantee.ledger == trained.saved.guarantee.ledger


TREE = ("rounds", 0, "trees", 0)


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (("format",), 2, "newer leakgauge"),
        (("rounds",), [], "no trained trees"),
        (("base",), [0, 0], "starting scores"),
        ((*TREE, "splits", 0, "column"), 9, "does not match the columns"),
        ((*TREE, "splits", 0, "right"), "1", "does not match the columns"),
        ((*TREE, "values"), [[1.0]], "leaves do not match"),
        ((*TREE, "values", 0, 0), float("nan"), "finite"),
        ((*TREE, "values", 0, 0), 1e300, "out of range"),
        (("binning", "columns", 0, "edges"), [2, 1], "not in order"),
        (("objective", "classes"), ["ill", "ill"], "listed twice"),
        (("config", "trees"), 10**9, "config.trees"),
        (("config", "trees"), 5, "more sums than its noise"),
        (("noise",), None, "a guarantee and no noise"),
        (("noise", "events", -1, "noise"), 0.1, "does not count its noise"),
        (("rounds", 0, "spread"), 0, "does not count its noise"),
    ],
)
def test_a_damaged_file_is_refused(trained, path, value, message):
    content = place = json.loads(trained.saved.to_bytes())
    for key in path[:-1]:
        place = place[key]
    place[path[-1]] = value
    with pytest.raises(InputError, match=message):
        SavedTrees.from_bytes(json.dumps(content).encode(), "model.trees")


@pytest.mark.parametrize("content", [b"", b"[]", b'{"format": 1', b"\xff\x00", b"[" * 100_000])
def test_a_file_of_another_kind_is_refused(content):
    with pytest.raises(InputError, match="cannot be loaded"):
        SavedTrees.from_bytes(content, "model.trees")


def test_input_that_does_not_fit_is_refused(trained):
    x = xy(people(5))[0]
    for wrong, message in [
        (x.drop(columns="age"), "needs the column 'age'"),
        (x.assign(age="old"), "needs numbers in the column 'age'"),
        (np.zeros((5, 3)), r"shape \(4,\)"),
    ]:
        with pytest.raises(InputError, match=message):
            trained.predict(wrong)
    assert trained.predict_proba(x[:0]).shape == (0, 2)


def test_images_and_texts_are_refused():
    records = labelled(np.zeros((50, 4, 4)), np.arange(50) % 2)
    for x in (records.x, pd.Series(["some words"] * 50)):
        with pytest.raises(InputError, match="take a table"):
            plan(replace(records, x=x))


def test_the_file_does_not_depend_on_the_last_bits_of_a_noisy_sum(monkeypatch):
    records, exact = labelled(*blobs(300)), bounded_sums.add_noise
    planned = plan(records, trees=10)
    first = grow(planned, records, Entropy.seeded(1)).to_bytes()
    monkeypatch.setattr(bounded_sums, "add_noise", lambda *given: exact(*given) * (1 + 1e-13))
    assert grow(planned, records, Entropy.seeded(1)).to_bytes() == first
