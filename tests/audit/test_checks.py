"""The attribute, inversion and extraction checks, each on a planted leak and on none."""

import base64
import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from samples import TPR, audit, blobs, codes, forest, people, pipeline, xy
from scipy.ndimage import gaussian_filter
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from leakgauge import InputError
from leakgauge.attacks import extraction
from leakgauge.data.features import ColumnRoles
from leakgauge.data.input_spec import InputSpec
from leakgauge.data.sensitive_attribute import find_sensitive_attribute
from leakgauge.data.sources import load_dataset
from leakgauge.data.tables import ReadOptions
from leakgauge.evaluation.attribute import AttributeGuesses, balancing_weights, count_holders
from leakgauge.stats.units import Units

pytestmark = pytest.mark.slow


def table(n, **columns):
    """Four inputs and a noisy label. Each of `columns` makes one more from a generator."""
    rng, (x, y) = np.random.default_rng(7), blobs(n)
    frame = pd.DataFrame(x[:, :4], columns=list("abcd")).assign(y=y)
    return frame.assign(**{name: make(rng, n) for name, make in columns.items()})


def coin(rng, n):
    return rng.integers(2, size=n)


def finding(report, name):
    return report.to_dict()["findings"][name]


def inferred(model, frame, secret, *, unseen=(), **options):
    train, holdout = frame[: len(frame) // 2], frame[len(frame) // 2 :]
    model.fit(*xy(train.drop(columns=list(unseen))))
    report = audit(model, train, holdout, label="y", check="attribute", secret=secret, **options)
    return report, finding(report, "attribute")["metrics"]


def tree():
    return DecisionTreeClassifier(max_features=1, random_state=0)


def test_a_coin_that_the_model_never_saw_shows_nothing_and_needs_no_references():
    report, metrics = inferred(tree(), table(8000, coin=coin), "coin", unseen=["coin"], drop="coin")
    assert metrics["member_advantage"]["low"] < 0 < metrics["member_advantage"]["high"]
    assert metrics["imputation_accuracy"]["value"] == pytest.approx(0.5, abs=0.02)
    assert (report.verdict, list(report.to_dict()["findings"])) == (
        "pass",
        ["attribute", "utility"],
    )
    assert report.to_dict()["provenance"]["references"]["trained"] == 0


def test_a_coin_that_a_forest_memorised_fails():
    report, metrics = inferred(forest(), table(2000, coin=coin), "coin")
    assert report.verdict == "fail"
    assert metrics["model_advantage"]["low"] < 0 < metrics["model_advantage"]["high"]
    assert metrics["queries"]["value"] == 2 * 2000


@pytest.mark.parametrize("secrets", [["seen", "unseen"], ["unseen", "seen"]])
def test_the_worst_of_several_secrets_decides_and_each_is_as_if_alone(secrets):
    def run(secret):
        frame = table(2000, seen=coin, unseen=coin)
        return inferred(forest(), frame, secret, unseen=["unseen"], drop="unseen")

    report, metrics = run(secrets)
    rows = {row["name"]: row for row in finding(report, "attribute")["tables"][0]["rows"]}
    assert (report.verdict, list(rows), metrics) == ("fail", secrets, rows["seen"]["metrics"])
    alone, figures = run(secrets[0])
    assert (rows[secrets[0]]["note"], rows[secrets[0]]["metrics"]) == (alone.verdict, figures)
    assert rows["unseen"]["note"] != "fail"
    assert "Each secret" in report._repr_html_()


@pytest.mark.parametrize("person", [None, "who"])
@pytest.mark.parametrize(
    ("check", "options"),
    [
        ("attribute", {"secret": "s"}),
        ("inversion", {"policy": {"inversion.match_rate": 1}}),
        ("extraction", {"policy": {"extraction.fidelity": 1}}),
    ],
)
def test_a_holdout_that_copies_the_training_set_is_named(check, options, person):
    frame = table(300, s=coin, who=lambda _, n: np.arange(n) // 2)
    report = audit("logistic", frame, frame, label="y", check=check, person=person, **options)
    assert report.verdict == "inconclusive"
    assert "overlap" in codes(report)


def test_a_memorised_number_fails_in_a_regression():
    frame = table(1600, pay=lambda rng, n: rng.lognormal(size=n))
    frame["y"] = frame.a + np.random.default_rng(3).normal(size=1600)
    assert inferred(DecisionTreeRegressor(random_state=0), frame, "pay")[0].verdict == "fail"


def test_what_the_population_reveals_is_not_charged_to_members():
    frame = table(2000, coin=coin)
    frame["coin"] = np.where(frame.coin, frame.a > 0, frame.y == 1)
    _, metrics = inferred(LogisticRegression(), frame, "coin")
    assert metrics["imputation_accuracy"]["low"] > 0.6
    assert metrics["member_advantage"]["low"] < 0 < metrics["member_advantage"]["high"]


def test_the_whole_of_a_one_hot_group_is_hidden_even_from_a_model_without_names(tmp_path):
    frame = table(2000, town=lambda rng, n: rng.choice(["n", "s", "w"], n))
    frame = pd.get_dummies(frame, dtype=int)
    frame[:1000].to_csv(train := tmp_path / "a.csv", index=False)
    frame[1000:].to_csv(holdout := tmp_path / "b.csv", index=False)
    model = tree().fit(*(part.to_numpy() for part in xy(frame[:1000])))
    report = audit(model, train, holdout, label="y", check="attribute", secret="town_s")
    found = finding(report, "attribute")
    assert found["metrics"]["imputation_accuracy"]["high"] < 0.7
    assert "All 3 columns" in found["threat_model"]["wants"]
    assert found["metrics"]["member_advantage"]["low"] > 0


def test_people_are_guessed_and_counted_whole():
    frame = table(400, coin=coin).assign(who=range(400)).loc[np.repeat(np.arange(400), 5)]
    frame["b"] += np.random.default_rng(1).normal(size=2000)
    _, metrics = inferred(LogisticRegression(), frame, "coin", unseen=["who"], person="who")
    # Folds that split a person would let the imputer look their secret up.
    assert metrics["imputation_accuracy"]["low"] < 0.5 < metrics["imputation_accuracy"]["high"]
    assert metrics["member_advantage"]["n"] == 200


@pytest.mark.parametrize(
    ("code", "columns", "model"),
    [
        ("secret_revealed", {"s": lambda _, n: blobs(n)[0][:, 0] > 0}, LogisticRegression()),
        ("too_few_records", {"s": coin}, LogisticRegression()),
        ("too_few_records", {"s": lambda rng, n: rng.random(n) < 0.06}, LogisticRegression()),
        ("stores_training_rows", {"s": coin}, KNeighborsClassifier(50)),
        (
            "shifted_holdout",
            {"s": coin, "e": lambda _, n: np.arange(n) // 100},
            LogisticRegression(),
        ),
    ],
)
def test_an_attribute_check_that_shows_nothing_does_not_pass(code, columns, model):
    lenient = {"attribute": {"member_advantage": 0.3}}
    size = 600 if (code, columns["s"]) == ("too_few_records", coin) else 1000
    report, _ = inferred(model, table(size, **columns), "s", policy=lenient)
    assert (report.verdict, codes(report)) == ("inconclusive", {code})


def test_too_few_records_do_not_pass():
    report, metrics = inferred(LogisticRegression(), table(60, coin=coin), "coin")
    assert (report.verdict, metrics["member_advantage"]["value"]) == ("inconclusive", None)


def test_the_interval_of_the_advantage_covers_the_truth_when_people_have_many_records():
    rng, covered = np.random.default_rng(0), 0
    person = np.repeat(np.arange(300), rng.integers(1, 9, 300))
    member = person < 150
    for _ in range(200):
        imputed, luck = rng.random((2, 300))[:, person]
        informed = luck < np.where(member, 0.7, 0.6)
        guesses = {"imputed": imputed < 0.5, "informed": informed, "weights": np.ones(len(person))}
        found = AttributeGuesses(**guesses, member=member, person=person).member_advantage()
        covered += found.low < 0.1 < found.high
    assert 184 <= covered < 200


@pytest.mark.parametrize("one_in", [25, 200])
def test_a_leak_of_a_rare_value_is_not_drowned_by_the_common_one(one_in):
    ill, member = np.arange(20_000) % one_in == 0, np.arange(20_000) < 10_000
    evened = balancing_weights(count_holders(ill.astype(int), 2, Units.of(None, 20_000)))
    guesses = {"imputed": ~ill, "informed": ~ill | member, "member": member}
    plain, even = (
        AttributeGuesses(**guesses, weights=weights, person=np.arange(20_000)).member_advantage()
        for weights in (np.ones(20_000), evened[ill.astype(int)])
    )
    assert (plain.value, even.value) == pytest.approx((1 / one_in, 0.5), abs=0.001)


def test_a_value_is_as_rare_as_its_people_and_not_its_records():
    values, person = np.array([1, 1, 1, 0, 0, -1]), np.array([0, 0, 0, 1, 2, 2])
    assert count_holders(values, 2, Units.of(person, 6)) == pytest.approx([1.5, 1])


def test_every_code_of_a_category_is_tried_although_it_is_a_number():
    frame = table(100, code=lambda _, n: np.arange(n) % 25)
    roles = ColumnRoles(label="y", context=("code",))
    data = load_dataset({"train": frame}, roles=roles, expected=InputSpec(), options=ReadOptions())
    number, code = (
        find_sensitive_attribute("code", data, frozenset(), known) for known in ((), ["code"])
    )
    assert (len(number.donors), number.banded) == (5, True)
    assert sorted(frame.code[np.concatenate(code.donors)]) == list(range(25))


def portraits(each, colours=()):
    """Twelve smooth faces, each seen with noise."""
    rng = np.random.default_rng(0)
    faces = gaussian_filter(rng.normal(size=(12, 10, 8, *colours)), 1, axes=(1, 2))
    x = np.repeat(faces, each, axis=0) + rng.normal(0, 0.15, (12 * each, 10, 8, *colours))
    return np.clip(128 + 100 * x, 0, 255).astype(np.uint8), np.repeat(np.arange(12), each)


def rows(found):
    return {row["name"]: row["metrics"] for row in found["rows"]}


def test_faces_are_matched_but_typical_and_shown_only_on_request():
    found = finding(audit("logistic", portraits(10), check="inversion"), "inversion")
    rates = {name: metrics["match_rate"]["value"] for name, metrics in rows(found).items()}
    assert rates["white-box"] == rates["by queries"] == rates["class mean"] == 1
    assert rates["noise"] < 0.4
    assert found["metrics"]["recovered"]["value"] == 0
    assert (found["status"], found["galleries"]) == ("measured", [])

    report = audit(
        "logistic", portraits(10), check="inversion", outputs="labels", include_records=True
    )
    found = finding(report, "inversion")
    assert "white-box" not in rows(found)
    assert found["metrics"]["match_rate"]["value"] == 1
    png = base64.b64decode(found["galleries"][0]["rows"][11][0]["png"])
    assert Image.open(io.BytesIO(png)).size == (8, 10)


def test_images_that_were_flattened_for_the_model_are_shown_as_images(tmp_path):
    (x, y), files = portraits(4), [tmp_path / "a.npz", tmp_path / "b.npz"]
    for half, file in enumerate(files):
        np.savez(file, x=x[half::2] / 255, y=y[half::2])
    model = LogisticRegression().fit(x[::2].reshape(24, -1) / 255, y[::2])
    found = finding(audit(model, *files, check="inversion", include_records=True), "inversion")
    assert found["metrics"]["match_rate"]["value"] == 1
    pngs = (base64.b64decode(picture["png"]) for picture in found["galleries"][0]["rows"][0])
    assert [Image.open(io.BytesIO(png)).size for png in pngs] == [(8, 10)] * 5


def test_a_class_of_one_record_is_recovered():
    x, y = portraits(6)
    x = (x + np.random.default_rng(1).normal(0, 25, x.shape)).reshape(72, -1)
    first = np.arange(72) % 6 == 0
    model = LogisticRegression().fit(x[first] / 255, y[first])
    report = audit(
        model, (x[first] / 255, y[first]), (x[~first] / 255, y[~first]), check="inversion"
    )
    metrics = finding(report, "inversion")["metrics"]
    assert (metrics["recovered"]["value"], metrics["holdout_recovered"]["value"]) == (1, 0)


def test_a_network_is_inverted_by_its_gradient_in_colour():
    pytest.importorskip("torch")
    report = audit("mlp", portraits(6, (3,)), check="inversion", param={"epochs": 20})
    assert rows(finding(report, "inversion"))["white-box"]["match_rate"]["value"] == 1


def test_a_skipped_check_with_a_limit_never_passes():
    frame = table(200).assign(y=lambda f: f.a + f.b)
    plain = audit("logistic", frame, label="y", check="inversion")
    assert (plain.verdict, finding(plain, "inversion")["status"]) == (None, "skipped")
    policy = {"inversion": {"match_rate": 0.9}}
    assert (
        audit("logistic", frame, label="y", check="inversion", policy=policy).verdict
        == "inconclusive"
    )


@pytest.fixture
def few_rounds(monkeypatch):
    monkeypatch.setattr(extraction, "_ROUNDS", (100, 200, 400))


@pytest.mark.usefixtures("few_rounds")
def test_logistic_regression_is_copied_and_filters_raise_the_price():
    train, holdout = xy(people(800)), xy(people(800, seed=1))
    model = pipeline(LogisticRegression()).fit(*train)
    found = finding(audit(model, train, holdout, check="extraction"), "extraction")
    metrics = {name: figure["value"] for name, figure in found["metrics"].items()}
    assert (metrics["fidelity"], metrics["inputs"], metrics["queries"]) == (1, 7, 10)
    assert metrics["control_fidelity"] < 0.99
    filters, onward = map(rows, found["tables"])
    assert list(filters) == ["full", "round:2", "round:1", "top:1", "labels"]
    assert filters["top:1"]["queries"]["value"] == 10
    assert filters["labels"]["equations_fidelity"]["value"] < 0.9
    assert filters["labels"]["fidelity"]["value"] > 0.97
    assert {"inversion", "membership: lira"} < set(onward)
    assert found["metrics"][f"copy_{TPR}"]["value"] < 0.05


def test_an_exact_copy_leaks_membership_as_the_model_does(monkeypatch):
    monkeypatch.setattr(extraction, "_ROUNDS", (20, 20, 20))
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(1200, 100)), rng.integers(10, size=1200)
    model, policy = (
        LogisticRegression().fit(x[:200], y[:200]),
        {"extraction": {f"copy_{TPR}": 0.05}},
    )
    options = {"check": "extraction", "outputs": "top:10", "policy": policy}
    report = audit(model, (x[:200], y[:200]), (x[200:], y[200:]), **options)
    assert report.verdict == "fail"
    assert list(rows(finding(report, "extraction")["tables"][0])) == ["top:10", "top:1", "labels"]


@pytest.mark.usefixtures("few_rounds")
def test_a_copy_that_undoes_the_rounding_is_faithful_and_its_membership_cannot_pass():
    train, holdout = ((x, x.sum(axis=1)) for x, _ in (blobs(400), blobs(800, 1)))
    policy = {"extraction": {f"copy_{TPR}": 0.5}}
    options = {"check": "extraction", "outputs": "round:0", "policy": policy}
    report = audit(Ridge().fit(*train), train, holdout, **options)
    assert finding(report, "extraction")["metrics"]["fidelity"]["value"] > 0.99
    assert (report.verdict, codes(report)) == ("inconclusive", {"copy_unlike_references"})


@pytest.mark.usefixtures("few_rounds")
def test_a_shift_does_not_fail_the_copy():
    (x, y), (other, _) = blobs(400), blobs(800, 1)
    train, holdout = (x, y), (other, (other[:, 0] > other[:, 1]).astype(int))
    options = {"outputs": "labels", "references": 0, "policy": {"extraction": {f"copy_{TPR}": 0}}}
    report = audit(LogisticRegression().fit(*train), train, holdout, check="extraction", **options)
    assert finding(report, "extraction")["metrics"][f"copy_{TPR}"]["low"] > 0
    assert (report.verdict, "shifted_holdout" in codes(report)) == ("inconclusive", True)


def test_the_equations_for_images_are_not_asked_anew_for_each_filter(monkeypatch):
    monkeypatch.setattr(extraction, "_ROUNDS", (20, 20, 20))
    x, y = portraits(2)
    x, asked, predict = x.reshape(24, -1) / 255, [], LogisticRegression.predict_proba
    model = LogisticRegression().fit(x[::2], y[::2])
    monkeypatch.setattr(
        LogisticRegression, "predict_proba", lambda *a: asked.append(len(a[1])) or predict(*a)
    )
    report = audit(model, (x[::2], y[::2]), (x[1::2], y[1::2]), check="extraction", references=0)
    metrics = finding(report, "extraction")["metrics"]
    assert (metrics["fidelity"]["value"], metrics["queries"]["value"]) == (1, 83)
    assert asked.count(80) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"check": "atribute"}, "Did you mean 'attribute'"),
        ({"check": "attribute"}, "Name it with secret="),
        ({"secret": "a"}, 'Add check="attribute"'),
        ({"check": "attribute", "secret": "y"}, "is the label"),
        ({"check": "attribute", "secret": "aa"}, "no column 'aa'"),
        ({"check": "attribute", "secret": "same"}, "same value in every row"),
        ({"check": "inversion", "by": "a"}, 'Add check="membership"'),
        ({"outputs": "labels", "release": "model"}, "hides nothing"),
        ({"endpoint": None, "key": "k"}, "key= goes with endpoint="),
    ],
)
def test_settings_that_do_not_fit_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        audit("logistic", table(50).assign(same=1), label="y", **options)
