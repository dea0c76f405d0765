import pytest

from leakgauge.errors import InputError
from leakgauge.report.policy import Policy
from leakgauge.stats.estimate import Estimate
from leakgauge.stats.limits import Bound


def load(tmp_path, text):
    (tmp_path / "p.toml").write_text(text, encoding="utf-8")
    return Policy.load(tmp_path / "p.toml")


@pytest.mark.parametrize(
    "text",
    [
        '[membership]\n"tpr_at_fpr_0.01" = { max = 0.1 }',
        "[membership]\ntpr_at_fpr_0.01 = 0.1",
        "\ufeffformat = 1\r\nmembership.tpr_at_fpr_0.01.max = 0.1\r\n",
        '[membership."tpr_at_fpr_0.01"]\nmax = 0.1',
    ],
)
def test_every_spelling_of_a_limit_means_the_same(tmp_path, text):
    assert load(tmp_path, text).of("membership") == {"tpr_at_fpr_0.01": Bound(max=0.1)}


def test_other_limits_leave_the_default_in_force():
    policy = Policy.load({"utility": {"accuracy": 0.8}, "membership": {"auc": 0.6}})
    assert policy.of("utility") == {"accuracy": Bound(min=0.8)}
    assert policy.of("membership")["tpr_at_fpr_0.01"] == Bound(max=0.05, source="default")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[membrship]\nauc = 0.6", "Did you mean 'membership'"),
        ("[membership]\ntpr_at_fpr_0_01 = 0.1", "Did you mean 'tpr_at_fpr_0.01'"),
        ("[membership]\ntpr_at_fpr_0.01 = 5", "write 0.05 for 5%"),
        ("[membership]\nauc = nan", "must be a number"),
        ('[membership]\nauc = "60%"', "must be a number"),
        ("[membership]\nauc = 0,6", "not TOML"),
        ("[utility]\nauc = {min = 0.9, max = 0.8}", "min above its max"),
        ("format = 2", "newer leakgauge"),
        ("a.b.c.d.e.f.g.h.i = 1", "nested too deeply"),
    ],
)
def test_a_wrong_policy_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, text)


@pytest.mark.parametrize(
    ("low", "high", "ceiling", "floor"),
    [(0.1, 0.4, "pass", "fail"), (0.4, 0.6, *["inconclusive"] * 2), (0.6, 0.9, "fail", "pass")],
)
def test_three_outcomes(low, high, ceiling, floor):
    estimate = Estimate(value=(low + high) / 2, low=low, high=high, n=9)
    assert (Bound(max=0.5).judge(estimate), Bound(min=0.5).judge(estimate)) == (ceiling, floor)


def test_a_metric_that_was_not_measured_never_passes():
    policy = Policy.load({"utility": {"accuracy": 0.1, "auc": 0.1}})
    limits = policy.judge("utility", {"auc": Estimate.missing("one class")})
    assert [limit.status for limit in limits] == ["inconclusive"] * 2
