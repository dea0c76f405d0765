"""Checks on whether the figures can be trusted."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from leakgauge.commands.gradients.client import ClientConfig
from leakgauge.commands.gradients.infer.evaluation import DefenceEvaluation, DefenceResult
from leakgauge.commands.gradients.infer.experiment import InferenceExperiment
from leakgauge.commands.gradients.infer.records import ShadowSplit
from leakgauge.commands.shared.shift import shift_evidence
from leakgauge.errors import quote
from leakgauge.evaluation.metric_names import TPR_1
from leakgauge.evaluation.shift import detect_shift
from leakgauge.federated.horizontal.defences import UpdateDefence
from leakgauge.report.formatting import described
from leakgauge.report.policy import Policy
from leakgauge.report.schema import Control
from leakgauge.runtime.parallel import one_thread
from leakgauge.stats.limits import Bound

_ENOUGH_SHADOW = 1000


def shadow_match(pool: ShadowSplit, seed: int, jobs: int | None) -> list[Control]:
    """For --shadow. The secret counts as a column, since its ties to the others matter most."""
    if pool.own.all():
        return []
    control = partial(
        Control, code="shadow_mismatch", title="Is the shadow data like the clients'?"
    )
    records = pool.records
    if pool.secret is not None and not pool.inputs and isinstance(records.x, pd.DataFrame):
        records = replace(records, x=records.x.assign(**{pool.secret.name: pool.secret.amounts}))
    shift = detect_shift(records, pool.own, {}, seed=seed, jobs=jobs)
    if shift.outcome != "raised":
        return [control(outcome=shift.outcome, message=shift_evidence(shift))]
    return [
        control(
            outcome="raised",
            message=f"The shadow data and the clients' differ: {shift_evidence(shift)} An attacker "
            "with better data may find more.",
            remedy="Run without --shadow to see what that attacker finds.",
        )
    ]


def shadow_size(pool: ShadowSplit) -> Iterator[Control]:
    """Many victims give narrow intervals, however little the attacker had to learn from."""
    count = len(pool.lesson) + len(pool.check)
    if not pool.own.all() and count < min(_ENOUGH_SHADOW, len(pool.victims) // 2):
        yield Control(
            code="small_shadow",
            title="Is there enough shadow data?",
            outcome="raised",
            message=f"Attackers had only {count:,} shadow records, and may do better with more.",
            remedy="Give a larger --shadow, or run without it.",
        )


def beyond_headline(headline: DefenceResult, policy: Policy) -> Iterator[Control]:
    """The headline is one learner's, and may be a mean over values. Either can hide a leak."""
    attack, bounds = headline.attack, policy.of("gradient_inference")
    passed = {
        name: Bound(max=bounds[name].max)
        for name in ("auc", TPR_1)
        if name in bounds and bounds[name].judge(attack[f"{name}_adaptive"]) == "pass"
    }
    rivals = [(row.name, "auc", row.metrics["auc"]) for row in headline.attackers]
    rivals += [("static", name, attack[f"{name}_static"]) for name in passed]
    if over := [
        who for who, name, found in rivals if name in passed and passed[name].judge(found) != "pass"
    ]:
        yield Control(
            code="stronger_attack",
            title="Are the other attackers within the limits too?",
            outcome="raised",
            message=f"The headline attacker is within the limits, but {quote(over[0])} may not be.",
            remedy="Judge the update by that attacker, or raise --trials.",
        )
    if headline.exposed is None:
        return
    value, auc = headline.exposed
    breaks = "auc" in passed and passed["auc"].judge(auc) == "fail"
    if breaks or auc.above((attack["auc_adaptive"].high or 1) + 0.05):
        yield Control(
            code="exposed_value",
            title="Does the mean stand for every value?",
            outcome="raised" if breaks or TPR_1 in passed else "noted",
            message=f"The headline is a mean over the secret's values. {quote(value)} is told from "
            f"the rest with an AUC of {described(auc, 'number')}.",
            remedy="Ask about it alone with --value.",
        )


def _finds_a_member(study: InferenceExperiment) -> bool:
    """The easiest game: a known record in an undefended batch of two, which BatchNorm needs."""
    scene = replace(study.sender.scene, sharing=ClientConfig(batch_size=2))
    easiest = replace(
        study.smaller(rounds=1, scene=scene), pool=replace(study.pool, secret=None), trials=100
    )
    with one_thread():
        duel = DefenceEvaluation.of(easiest.stage(), UpdateDefence())
        return duel.answers(duel.picks(1)[0]).auc().above(0.5)


def on_results(
    study: InferenceExperiment, headline: DefenceResult, undefended: DefenceResult
) -> Sequence[Control]:
    auc = undefended.attack["auc_adaptive"]
    found = f"Without a defence its AUC is {described(auc, 'number')}."
    works = partial(Control, code="no_signal", title="Does the attack work?")
    learns = partial(Control, code="underfit", title="Does the model learn in the short training?")
    controls = [
        works(outcome="holds", message=found)
        if auc.above(0.5)
        else works(
            outcome="noted",
            message=f"The attack finds nothing. {found} So the rows say nothing of the defences.",
            remedy="Try a smaller --batch-size, or more --rounds or --trials.",
        )
        if _finds_a_member(study)
        else works(
            code="attack_ineffective",
            outcome="raised",
            message=f"The attack finds nothing. {found} It cannot even tell whether a known record "
            "is in an undefended batch of two, so its failure says little.",
            remedy="Give more data, and check that the network trains.",
        ),
        learns(outcome="holds", message="Without a defence it beats a trivial guess.")
        if undefended.usefulness.works
        else learns(
            outcome="noted",
            message="Even without a defence, the short training does not clearly beat a trivial "
            "guess, so it does not show what a defence costs.",
            remedy="Change --learning-rate, or measure the cost with federate --defence.",
        ),
    ]
    informed, blind = headline.informed.get("auc_informed"), headline.attack["auc_adaptive"]
    if informed and informed.above(np.minimum((blind.high or 1) + 0.05, 1)):
        controls.append(
            Control(
                code="informed_attacker",
                title="Is the headline the worst case?",
                outcome="noted",
                message="An attacker who already knows the record's other columns does better: "
                f"AUC {described(informed, 'number')}.",
                remedy="Bound gradient_inference.auc_informed in a policy if such an attacker "
                "matters.",
            )
        )
    return controls
