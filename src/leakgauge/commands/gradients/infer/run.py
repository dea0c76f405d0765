"""The steps of `gradients infer`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from functools import partial
from itertools import count
from typing import Any

import numpy as np
from pydantic import JsonValue

from leakgauge.commands.gradients.client import ClientConfig
from leakgauge.commands.gradients.infer import controls, findings
from leakgauge.commands.gradients.infer.attacker import (
    ShadowAttacker,
    extract_features,
    rank_classifiers,
)
from leakgauge.commands.gradients.infer.evaluation import evaluate_defence
from leakgauge.commands.gradients.infer.experiment import InferenceExperiment
from leakgauge.commands.gradients.infer.question import InferenceQuestion
from leakgauge.commands.gradients.infer.records import ShadowSplit, drop_one_hot_siblings
from leakgauge.commands.gradients.infer.updates import is_stackable
from leakgauge.commands.gradients.network import AuditedNetwork
from leakgauge.commands.gradients.simulator import RoundSimulator
from leakgauge.commands.shared import provenance
from leakgauge.data.sources import Dataset
from leakgauge.errors import listing, quote
from leakgauge.federated.horizontal.defences import UpdateDefence
from leakgauge.messages import Message
from leakgauge.report.policy import Policy
from leakgauge.report.schema import ReportData, ReportWarning
from leakgauge.runtime.parallel import one_thread, run_in_threads
from leakgauge.runtime.progress import Progress, ProgressStep
from leakgauge.runtime.versions import environment


def run_inference(
    subject: AuditedNetwork,
    data: Dataset,
    sharing: ClientConfig,
    question: InferenceQuestion,
    defences: Sequence[UpdateDefence],
    *,
    with_plots: bool,
    policy: Policy,
    jobs: int | None,
    progress: Progress,
) -> ReportData:
    """The first of `defences` gives the headline. `none` is added if it is not among them."""
    seed, siblings = subject.seed, list[str]()
    if subject.design:
        data, siblings = drop_one_hot_siblings(data, question.secret)
    if not any(type(defence) is UpdateDefence for defence in defences):
        defences = [*defences, UpdateDefence()]
    pool = ShadowSplit.of(data, question, seed)
    scene = RoundSimulator.of(subject, pool.records.take(np.flatnonzero(pool.own)), sharing)
    study = InferenceExperiment.of(pool, scene, question, seed)
    stage, name = study.stage(), "Attacking the updates"
    checks = [*controls.shadow_match(pool, seed, jobs), *controls.shadow_size(pool)]
    scenes = findings.variations(study, subject) if with_plots else {}
    distinct = {id(each): each for each in scenes.values()}

    # The products are small, and torch's and NumPy's idle threads would spin against each other.
    with one_thread():
        total, done = 1 + len(defences) + len(distinct), count(1)
        progress(ProgressStep(name, 0, total))

        def counted(task: Callable[[], Any]) -> Any:
            result = task()
            progress(ProgressStep(name, next(done), total))
            return result

        plain = counted(partial(ShadowAttacker.of, stage, UpdateDefence()))
        heard = extract_features(stage, stage.game.check, UpdateDefence(), [plain], "check")
        static = rank_classifiers(stage.game, heard, question.rounds)[0]
        tasks: list[Callable[[], Any]] = [
            *(
                partial(evaluate_defence, study, stage, each, static, plots=with_plots)
                for each in defences
            ),
            *(partial(findings.point, study, each, defences[0]) for each in distinct.values()),
        ]
        # Any other network is trained in place, by one task at a time.
        results = run_in_threads(
            [partial(counted, t) for t in tasks], jobs if is_stackable(scene) else 1
        )
    outcomes = results[: len(defences)]
    by_scene = dict(zip(distinct, results[len(defences) :], strict=True))
    points = {key: by_scene[id(each)] for key, each in scenes.items()}
    undefended = next(each for each in outcomes if type(each.defence) is UpdateDefence)
    checks += controls.on_results(study, outcomes[0], undefended)
    checks += controls.beyond_headline(outcomes[0], policy)
    axes = (findings.BATCH, findings.WIDTH)
    found = {
        "gradient_inference": findings.inference_finding(
            study,
            stage.game,
            outcomes,
            undefended,
            plots=[
                plot for axis in axes for plot in findings.against(axis, points, defences[0].name)
            ],
            controls=checks,
            widths=subject.design is not None,
            policy=policy,
        ),
        "mutual_information": findings.information_finding(stage.game, outcomes, policy, checks),
    }
    return ReportData.of(
        Message("infer.report_title", model=subject.name),
        found,
        warnings=list(_warnings(pool, question, siblings)),
        provenance=_provenance(study, subject, data, defences),
    )


def _warnings(
    pool: ShadowSplit, question: InferenceQuestion, siblings: Sequence[str]
) -> Iterator[ReportWarning]:
    if siblings:
        yield ReportWarning(
            code="one_hot_secret",
            message=Message(
                "infer.warning.one_hot_secret",
                secret=quote(question.secret),
                columns=listing(siblings),
            ),
        )
    if pool.copies:
        yield ReportWarning(
            code="repeated_rows",
            message=Message("infer.warning.repeated_rows", rows=pool.copies),
        )
    if pool.shared:
        yield ReportWarning(
            code="shadow_overlap",
            message=Message("infer.warning.shadow_overlap", shared=pool.shared),
        )


def _provenance(
    study: InferenceExperiment,
    subject: AuditedNetwork,
    data: Dataset,
    defences: Sequence[UpdateDefence],
) -> dict[str, JsonValue]:
    sources = provenance.data_provenance(data, np.arange(len(data.records)) < data.sizes[0])
    settings = provenance.task_provenance(data) | study.sender.scene.sharing.settings()
    settings |= asdict(study.question) | {"trials": study.trials, "device": subject.device}
    return {
        "seed": int(study.seed),
        "settings": settings | {"defence": [defence.name for defence in defences]},
        "data": {
            "clients": sources["train"],
            "shadow": sources["holdout"],
            "features": sources["features"],
            "records_used": len(study.pool.records),
        },
        "model": subject.provenance(),
        **environment(["torch", "dp-accounting"]),
    }
