"""The finding `utility`: the joint model beside each party alone and beside pooled data."""

import warnings

import numpy as np
from scipy.special import log_softmax, ndtri
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from leakgauge.commands.shared.utility import noisy_utility_finding, utility_finding
from leakgauge.commands.vertical.label_leakage import auc_of
from leakgauge.commands.vertical.training import VerticalRun
from leakgauge.data.records import Records
from leakgauge.data.schema import Schema
from leakgauge.dp.entropy import Entropy
from leakgauge.errors import quote
from leakgauge.federated.vertical.config import VerticalConfig
from leakgauge.messages import Message
from leakgauge.report.builder import build_finding, judge
from leakgauge.report.formatting import described
from leakgauge.report.policy import Policy
from leakgauge.report.schema import Control, Finding, Row
from leakgauge.runtime.progress import Progress, ProgressStep
from leakgauge.stats import intervals
from leakgauge.stats.arrays import Floats, Ints
from leakgauge.stats.estimate import Estimate
from leakgauge.stats.roc import share_below
from leakgauge.stats.seeds import subseed


def joint_utility(
    run: VerticalRun, policy: Policy, progress: Progress, baselines: bool
) -> tuple[Finding, Control]:
    """The finding and the `underfit` control."""
    people, terms, leader = run.people, run.terms, run.trained.part.name
    train = np.arange(len(people.y)) < terms.training
    records = Records(x=run.outputs, y=people.y, classes=np.array(people.parties.classes))
    plain, works = utility_finding(run.outputs, records, train, ~train, Policy({}))
    y, joint = people.y[~train], run.outputs[~train]
    metrics, outputs = dict(plain.metrics), _train_baselines(run, progress) if baselines else {}
    rows = [Row(name=Message("vertical.utility.row.joint"), metrics=plain.metrics, headline=True)]
    for name, each in outputs.items():
        right = int((each.argmax(axis=1) == y).sum())
        figures = {"accuracy": intervals.proportion(right, len(y)), "auc": auc_of(each, y)}
        label = (
            Message("vertical.utility.row.alone", party=name)
            if name
            else Message("vertical.utility.row.pooled")
        )
        note = "" if name == leader else Message("vertical.utility.simulation_only")
        rows.append(Row(name=label, metrics=figures, note=note))
        if name == leader:
            metrics |= {"alone_auc": figures["auc"], "auc_gain": auc_difference(joint, each, y)}
        elif not name:
            metrics |= {"pooled_auc": figures["auc"], "auc_loss": auc_difference(each, joint, y)}
    steps = [Message("vertical.utility.improve")]
    return build_finding(
        judge("utility", metrics, policy, controls=[works]),
        steps={"fail": steps, "inconclusive": steps},
        title=plain.title,
        summary=_summary(metrics, leader),
        rows=rows,
        rows_title=Message("vertical.utility.rows_title"),
        rows_note=Message("vertical.utility.rows_note"),
        tables=plain.tables,
        plots=plain.plots,
    ), works


def _summary(metrics: dict[str, Estimate], leader: str) -> Message:
    auc = described(metrics["auc"], "number")
    if "alone_auc" not in metrics:
        return Message("vertical.utility.summary.joint", auc=auc)
    alone, party = described(metrics["alone_auc"], "number"), quote(leader)
    if "pooled_auc" not in metrics:
        return Message("vertical.utility.summary.alone", auc=auc, alone=alone, party=party)
    pooled = described(metrics["pooled_auc"], "number")
    return Message(
        "vertical.utility.summary.pooled", auc=auc, alone=alone, party=party, pooled=pooled
    )


def private_joint_utility(run: VerticalRun, policy: Policy, mu: float, entropy: Entropy) -> Finding:
    """The joint model's figures under `mu`-Gaussian DP for a held-out person's label."""
    held, classes = slice(run.terms.training, None), np.array(run.people.parties.classes)
    records = Records(x=run.outputs[held], y=run.people.y[held], classes=classes)
    # Changing a label is removing one record and adding another.
    finding, works = noisy_utility_finding(
        run.outputs[held], records, policy, classes=len(classes), mu=mu / 2, entropy=entropy
    )
    return finding.model_copy(update={"controls": [works]})


def auc_difference(first: Floats, second: Floats, y: Ints) -> Estimate:
    """Of two models on the same people, with DeLong's paired variance."""
    one, other = auc_of(first, y), auc_of(second, y)
    if one.value is None or other.value is None:
        return one
    influence, counts = np.zeros(len(y)), np.bincount(y)
    present = np.flatnonzero((counts >= 2) & (counts <= len(y) - 2))
    for label in present:
        own = y == label
        for side, sign in ((own, 1), (~own, -1)):
            placed = [share_below(s[side, label], s[~side, label]) for s in (first, second)]
            change = sign * (placed[0] - placed[1])
            influence[side] += (change - change.mean()) / np.sqrt(side.sum() * (side.sum() - 1))
    half = float(ndtri((1 + intervals.LEVEL) / 2) * np.linalg.norm(influence) / len(present))
    centre = one.value - other.value
    return Estimate(value=centre, low=centre - half, high=centre + half, n=len(y))


def _train_baselines(run: VerticalRun, progress: Progress) -> dict[str, Floats]:
    """Held-out log-probabilities by party, and under "" for all columns together."""
    terms, inputs = run.terms, {}
    for name, holding in run.people.holdings.items():
        table = holding.x
        known = Schema.of(table.iloc[: terms.training]) if table.shape[1] else None
        inputs[name] = known.encode(table) if known else np.ones((len(table), 1), np.float32)
    if run.cast.partners:
        inputs[""] = np.hstack(list(inputs.values()))
    outputs, y = {}, run.people.y[: terms.training]
    for done, (name, x) in enumerate(inputs.items()):
        progress(ProgressStep("Training alone and pooled", done, len(inputs)))
        outputs[name] = (_fit_network if terms.model == "split" else _fit_logistic)(x, y, terms)
    return outputs


def _fit_logistic(x: Floats, y: Ints, terms: VerticalConfig) -> Floats:
    outputs, met = np.full((len(x) - len(y), terms.classes), -1e3), np.unique(y)
    outputs[:, met] = 0
    if len(met) > 1:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            model = LogisticRegression(max_iter=500).fit(x[: len(y)].astype(np.float64), y)
        scores = model.decision_function(x[len(y) :].astype(np.float64))
        scores = np.column_stack([np.zeros(len(scores)), scores]) if len(met) == 2 else scores
        outputs[:, met] = log_softmax(scores, axis=1)
    return outputs


def _fit_network(x: Floats, y: Ints, terms: VerticalConfig) -> Floats:
    import torch

    from leakgauge.models.presets import configure_network
    from leakgauge.models.torch import networks, training
    from leakgauge.models.torch.runtime import seed_torch

    shape = {"width": terms.width, "depth": terms.depth + 1, "weight_decay": 1 / len(y)}
    steps = terms.model_dump(include={"epochs", "batch_size", "learning_rate"})
    design, seed = configure_network("mlp", shape | steps), subseed(terms.seed, "baseline")
    inputs = torch.from_numpy(x)
    with seed_torch(seed):
        network = networks.build_network("mlp", design, x.shape[1:], terms.classes)
        training.train_networks(
            [network], [inputs[: len(y)]], [torch.tensor(y)], [seed], design, "cpu"
        )
    return np.asarray(log_softmax(network(inputs[len(y) :]).detach().double().numpy(), axis=1))
