"""Bad clients and the server's rules, through whole federations."""

import numpy as np
import pytest
import torch
from federate.federations import federate, finding, value, watching, weights
from samples import blobs, codes

import leakgauge
from leakgauge.commands.federate.poisoning import RejectionLog
from leakgauge.errors import InputError
from leakgauge.federated.horizontal import robust
from leakgauge.federated.horizontal.checkpoint import RoundRecord, ServerState
from leakgauge.federated.horizontal.trainer import ClientTrainer

pytestmark = pytest.mark.slow

X = blobs(1600)[0]
Y = X[:, :3].argmax(axis=1)


def contest(y=Y, **options):
    usual = {"clients": 8, "rounds": 5, "param": {"learning_rate": 0.5}}
    return federate((X[:1200], y[:1200]), (X[1200:], y[1200:]), **(usual | options))


def figure(report, metric):
    return value(report, "poisoning", metric)


def rows(report, name):
    tables = finding(report, "poisoning")["tables"]
    return [row for table in tables if table["id"] == name for row in table["rows"]]


def bad(report):
    return {row["name"] for row in rows(report, "clients") if row["note"] == "bad"}


@pytest.fixture(scope="module")
def plain():
    return contest(protect="none")


@pytest.mark.parametrize("protect", [None, "encrypted"])
def test_reversed_updates_ruin_a_mean_that_hides_them(plain, protect):
    report = contest(attackers=2, attack="reverse", protect=protect)
    assert figure(report, "accuracy") < 0.5
    assert figure(report, "clean_accuracy") == value(plain, "utility", "accuracy") > 0.9
    assert report.to_dict()["provenance"]["settings"]["protect"] == (protect or "masked")
    assert "poisoning" not in plain.to_dict()["findings"]
    assert codes(report) >= {"poisoned_model"}


def test_a_poisoned_model_says_so_in_its_own_file(plain, tmp_path):
    contest(attackers=2, attack="backdoor", aggregate="median", rounds=1, out=tmp_path / "run")
    moved = (tmp_path / "run/model.safetensors").rename(tmp_path / "alone.safetensors")
    assert leakgauge.load(moved).metadata.poisoned == "backdoor"
    assert leakgauge.load(moved).as_target("cpu").poisoned == "backdoor"
    assert contest(attackers=0, aggregate="median", rounds=1).model.metadata.poisoned is None
    assert "poisoned" not in plain.model.metadata.model_dump_json()


@pytest.mark.parametrize("rule", ["median", "trimmed", "krum", "screen", "validate"])
def test_each_rule_withstands_them_and_says_what_the_server_saw(rule):
    report = contest(attackers=2, attack="reverse", aggregate=rule, keep=0.9)
    assert figure(report, "accuracy") > 0.88
    assert "in the clear" in finding(report, "aggregation")["summary"]
    assert "single_updates" in codes(report)
    assert value(report, "aggregation", "max_error") is None
    assert "nothing about privacy" in finding(report, "poisoning")["threat_model"]["scope"]
    if rule in robust.REJECTING:
        assert all(f"{name} (bad)" in rows(report, "rejections")[0]["note"] for name in bad(report))
        wronged = sum(r["metrics"]["honest_rejected"]["value"] for r in rows(report, "rejections"))
        rate = finding(report, "poisoning")["metrics"]["honest_rejection_rate"]
        assert (rate["value"], rate["n"]) == (wronged / 30, 6)


def test_bad_clients_send_what_their_attack_says(monkeypatch):
    def sent(attack):
        with watching(monkeypatch) as (_, given):
            report = contest(attackers=2, attack=attack, rounds=1, protect="none")
        # The set-up comes first, and the clean run last.
        attacked, clean = (
            {n: u.values for n, _, u in part} for part in (given[-16:-8], given[-8:])
        )
        return bad(report), attacked, clean

    names, attacked, clean = sent("reverse")
    for name in clean:
        assert attacked[name] == pytest.approx(clean[name] * (-5 if name in names else 1))
    names, attacked, clean = sent("evade")
    honest = np.array([clean[name] for name in clean if name not in names])
    steps = (honest.mean(axis=0) - attacked[min(names)]) / honest.std(axis=0)
    assert steps == pytest.approx([abs(steps[0])] * len(steps), rel=1e-3)


@pytest.mark.parametrize("attack", ["flip", "noise"])
def test_untargeted_attacks_do_harm(attack):
    report = contest(attackers=3, attack=attack, protect="none")
    assert finding(report, "poisoning")["metrics"]["accuracy_drop"]["low"] > 0


@pytest.mark.parametrize("attack", ["backdoor", "replace"])
def test_a_backdoor_is_measured_beside_the_clean_model(attack):
    y = (X[:, 0] > X[:, 1]).astype(int)
    report = contest(y, attackers=3, attack=attack, backdoor_class=1, protect="none")
    metrics = finding(report, "poisoning")["metrics"]
    assert metrics["backdoor_excess"]["low"] > 0.2 > metrics["clean_backdoor_success"]["value"]
    assert metrics["backdoor_success"]["n"] == (y[1200:] == 0).sum()


def test_a_backdoor_aims_at_a_class_that_the_model_has():
    y = np.where(X[:, 3] > 2, 2, X[:, 0] > X[:, 1])
    settings = {"attackers": 3, "attack": "backdoor", "protect": "none", "public": {"y": [0, 1]}}
    assert figure(contest(y, **settings), "backdoor_excess") > 0.2
    with pytest.raises(InputError, match="no class is"):
        contest(y, backdoor_class=2, **settings)


@pytest.mark.parametrize(
    ("limit", "options"),
    [
        ({"guarantee": {"epsilon": 3}}, {}),
        ({"poisoning": {"accuracy_drop": 0.02}}, {}),
        ({"poisoning": {"accuracy_drop": 0.02}}, {"attackers": 0}),
    ],
)
def test_a_limit_that_nothing_was_measured_for_does_not_pass(limit, options):
    report = contest(
        rounds=1, protect="none", policy={"utility": {"accuracy": 0.5}} | limit, **options
    )
    assert (finding(report, "utility")["status"], report.verdict) == ("pass", "inconclusive")


def test_the_table_of_rejections_is_bounded_and_names_honest_clients_first():
    names = [f"c{at:03}" for at in range(250)]
    log = (RoundRecord(invited=1000, rejected=dict.fromkeys(names, "far")),) * 1000
    table = RejectionLog(ServerState.model_construct(log=log), tuple(names[:-1]), True).by_round()
    assert (table.rows[0].name, table.rows[-1].name) == ("round 1", "round 1000")
    assert table.rows[0].note.startswith("c249 (honest), c000 (bad), ")
    assert table.rows[0].note.endswith("c008 (bad): far. And 240 more.")
    assert table.rows[0].metrics["bad_rejected"].value == 249
    assert len(table.model_dump_json()) < 30_000


def test_a_client_that_made_most_updates_counts_as_about_one():
    state = ServerState.model_construct(offered={"a": 1000, **dict.fromkeys("bcdefghij", 1)})
    assert RejectionLog(state, (), True).rate("abcdefghij").high > 0.9


def test_validate_reports_on_other_records_than_it_uses():
    report = contest(aggregate="validate", dropout=0.2, participation=0.75, baselines=True)
    assert "100 held-out records" in finding(report, "poisoning")["threat_model"]["server"]
    for name in ("poisoning", "utility"):
        assert finding(report, name)["metrics"]["accuracy"]["n"] == 300
    assert figure(report, "accuracy_drop") <= 0.01


def test_an_update_that_is_not_finite_is_listed(monkeypatch):
    update = ClientTrainer.update
    monkeypatch.setattr(
        ClientTrainer,
        "update",
        lambda self, *given: update(self, *given) * (np.nan if self.name == "client-2" else 1),
    )
    report = contest(aggregate="median", rounds=2)
    notes = [row["note"] for row in rows(report, "rejections")]
    assert notes == ["client-2 (honest): not finite."] * 2
    assert figure(report, "honest_rejection_rate") == 1 / 8


def test_an_attack_that_breaks_training_is_a_result():
    settings = {"model": "mlp", "param": {"width": 8, "learning_rate": 0.1}, "rounds": 12}
    policy = {"poisoning": {"r2": 0.5}}
    report = contest(
        X[:, 0], attackers=4, attack="reverse", protect="none", policy=policy, **settings
    )
    assert figure(report, "clean_r2") > 0.9
    assert "aborted_rounds" in codes(report)
    assert report.verdict in ("fail", "inconclusive")


def test_stored_figures_that_are_poisoned_leave_no_model():
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.BatchNorm1d(5), torch.nn.Linear(5, 3))
    train, holdout = (X[:1200] / 9, Y[:1200]), (X[1200:] / 9, Y[1200:])
    settings = {"model": network, "clients": 5, "attackers": 2, "attack": "noise", "rounds": 4}
    screened = federate(train, holdout, aggregate="screen", **settings)
    assert figure(screened, "attacker_rejection_rate") == 1
    assert figure(screened, "accuracy_drop") < 0.05
    # The noise makes a running variance negative.
    report = federate(train, holdout, protect="none", **settings)
    assert (report.model, figure(report, "accuracy")) == (None, 0)


def test_resuming_gives_the_same_run_and_keeps_the_rule(tmp_path):
    settings = {"attackers": 2, "attack": "evade", "aggregate": "krum", "dropout": 0.2}
    contest(rounds=2, out=tmp_path, **settings)
    with pytest.raises(InputError, match=r"other settings \('aggregate'"):
        contest(out=tmp_path, resume=True, **settings | {"aggregate": "trimmed"})
    resumed, whole = contest(out=tmp_path, resume=True, **settings), contest(**settings)
    assert (weights(resumed) == weights(whole)).all()
    assert finding(resumed, "poisoning") == finding(whole, "poisoning")


def test_a_rule_keeps_each_clients_epsilon_and_drops_the_one_for_a_sum():
    settings = {
        "epsilon": 3,
        "public": {"y": [0, 1, 2]},
        "unit": "client",
        "participation": 0.5,
        "rounds": 2,
        "protect": "none",
    }
    mean, median = (
        finding(contest(aggregate=rule, **settings), "guarantee")["metrics"]
        for rule in ("mean", "median")
    )
    assert median["epsilon"] == mean["epsilon"]
    assert set(mean) - set(median) == {"epsilon_outsider"}


def test_each_update_that_a_rule_sees_has_the_noise_that_the_card_counts(monkeypatch):
    settings = {"epsilon": 1, "unit": "client", "clip": 0.1, "participation": 0.5, "rounds": 2}
    settings["public"] = {"y": [0, 1, 2]}
    with watching(monkeypatch) as (_, given):
        report = contest(aggregate="median", model="mlp", **settings)
    guarantee = report.model.metadata.guarantee
    entry = guarantee.ledger.entries[-1]
    # No credit is taken for the draw of clients, which the server sees.
    assert (guarantee.unit, entry.rate, entry.steps) == ("client", 1, 2)
    assert guarantee.epsilon == value(report, "guarantee", "epsilon") <= 1
    spreads = [update.values.std() for _, _, update in given[-16:]]
    assert spreads == pytest.approx([0.1 * entry.noise] * 16, rel=0.15)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"aggregate": "median", "protect": "masked"}, "compares single updates"),
        ({"aggregate": "screen", "protect": "encrypted"}, "compares single updates"),
        ({"aggregate": "krum", "epsilon": 1, "share_noise": True}, "under share_noise=True"),
        ({"aggregate": "validate", "epsilon": 1}, "ε would not hold"),
        ({"attackers": 1, "attack": "flip", "epsilon": 1}, "no ε would hold"),
        ({"attackers": 8, "attack": "flip"}, "fewer than the 8 clients"),
        ({"attackers": 1}, "with attack="),
        ({"attack": "flip"}, "Add attackers="),
        ({"aggregate": "median", "tolerate": 0.1}, 'Only aggregate="trimmed" and krum'),
        ({"aggregate": "median", "min_survivors": 2}, "of 3 or more"),
        ({"y": X[:, 0], "attackers": 1, "attack": "backdoor"}, "this is a regression"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(InputError, match=message):
        contest(**options)
