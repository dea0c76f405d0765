"""Checks on whether the figures can be trusted."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from leakgauge.commands.gradients.client import ClientConfig
from leakgauge.commands.gradients.infer.evaluation import DefenceEvaluation, DefenceResult
from leakgauge.commands.gradients.infer.experiment import InferenceExperiment
from leakgauge.commands.gradients.infer.records import ShadowSplit, quote_name
from leakgauge.commands.shared.shift import shift_evidence
from leakgauge.evaluation.metric_names import TPR_1
from leakgauge.evaluation.shift import detect_shift
from leakgauge.federated.horizontal.defences import UpdateDefence
from leakgauge.messages import Message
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
    control = partial(Control, code="shadow_mismatch", title=Message("infer.shadow_mismatch.title"))
    records = pool.records
    if pool.secret is not None and not pool.inputs and isinstance(records.x, pd.DataFrame):
        records = replace(records, x=records.x.assign(**{pool.secret.name: pool.secret.amounts}))
    shift = detect_shift(records, pool.own, {}, seed=seed, jobs=jobs)
    if shift.outcome != "raised":
        return [control(outcome=shift.outcome, message=shift_evidence(shift))]
    return [
        control(
            outcome="raised",
            message=Message("infer.shadow_mismatch.raised", evidence=shift_evidence(shift)),
            remedy=Message("infer.shadow_mismatch.remedy"),
        )
    ]


def shadow_size(pool: ShadowSplit) -> Iterator[Control]:
    """Many victims give narrow intervals, however little the attacker had to learn from."""
    count = len(pool.lesson) + len(pool.check)
    if not pool.own.all() and count < min(_ENOUGH_SHADOW, len(pool.victims) // 2):
        yield Control(
            code="small_shadow",
            title=Message("infer.small_shadow.title"),
            outcome="raised",
            message=Message("infer.small_shadow.raised", records=count),
            remedy=Message("infer.small_shadow.remedy"),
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
    rivals += [
        (Message("infer.classifier.static"), name, attack[f"{name}_static"]) for name in passed
    ]
    if over := [
        who for who, name, found in rivals if name in passed and passed[name].judge(found) != "pass"
    ]:
        yield Control(
            code="stronger_attack",
            title=Message("infer.stronger_attack.title"),
            outcome="raised",
            message=Message("infer.stronger_attack.raised", attacker=quote_name(over[0])),
            remedy=Message("infer.stronger_attack.remedy"),
        )
    if headline.exposed is None:
        return
    value, auc = headline.exposed
    breaks = "auc" in passed and passed["auc"].judge(auc) == "fail"
    if breaks or auc.above((attack["auc_adaptive"].high or 1) + 0.05):
        yield Control(
            code="exposed_value",
            title=Message("infer.exposed_value.title"),
            outcome="raised" if breaks or TPR_1 in passed else "noted",
            message=Message(
                "infer.exposed_value.message", value=quote_name(value), auc=described(auc, "number")
            ),
            remedy=Message("infer.exposed_value.remedy"),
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


def _attack_works(study: InferenceExperiment, undefended: DefenceResult) -> Control:
    control = partial(Control, code="no_signal", title=Message("infer.no_signal.title"))
    auc = undefended.attack["auc_adaptive"]
    shown = described(auc, "number")
    if auc.above(0.5):
        return control(outcome="holds", message=Message("infer.no_signal.holds", auc=shown))
    if _finds_a_member(study):
        return control(
            outcome="noted",
            message=Message("infer.no_signal.noted", auc=shown),
            remedy=Message("infer.no_signal.remedy"),
        )
    return control(
        code="attack_ineffective",
        outcome="raised",
        message=Message("infer.attack_ineffective.raised", auc=shown),
        remedy=Message("infer.attack_ineffective.remedy"),
    )


def _model_learns(undefended: DefenceResult) -> Control:
    control = partial(Control, code="underfit", title=Message("infer.underfit.title"))
    if undefended.usefulness.works:
        return control(outcome="holds", message=Message("infer.underfit.holds"))
    return control(
        outcome="noted",
        message=Message("infer.underfit.noted"),
        remedy=Message("infer.underfit.remedy"),
    )


def on_results(
    study: InferenceExperiment, headline: DefenceResult, undefended: DefenceResult
) -> Sequence[Control]:
    controls = [_attack_works(study, undefended), _model_learns(undefended)]
    informed, blind = headline.informed.get("auc_informed"), headline.attack["auc_adaptive"]
    if informed and informed.above(np.minimum((blind.high or 1) + 0.05, 1)):
        controls.append(
            Control(
                code="informed_attacker",
                title=Message("infer.informed_attacker.title"),
                outcome="noted",
                message=Message("infer.informed_attacker.noted", auc=described(informed, "number")),
                remedy=Message("infer.informed_attacker.remedy"),
            )
        )
    return controls
