"""Running `gradients reconstruct`: gradient inversion of simulated clients' updates."""

import time
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor
from dataclasses import replace
from pickle import PicklingError

import numpy as np
from joblib import Parallel, delayed
from pydantic import JsonValue

from leakgauge.commands.context import RunContext
from leakgauge.commands.gradients.client import ClientConfig
from leakgauge.commands.gradients.network import AuditedNetwork
from leakgauge.commands.gradients.reconstruct.command import ReconstructOptions
from leakgauge.commands.gradients.reconstruct.finding import ID, reconstruction_finding
from leakgauge.commands.gradients.reconstruct.results import ReconstructionResult
from leakgauge.commands.gradients.reconstruct.schedule import TrialSchedule
from leakgauge.commands.gradients.reconstruct.trial import TrialResult, run_trial
from leakgauge.commands.gradients.simulator import RoundSimulator
from leakgauge.commands.shared import provenance
from leakgauge.errors import InputError, first_line
from leakgauge.federated.horizontal.defences import parse_defence
from leakgauge.messages import Message
from leakgauge.report.schema import Control, ReportData
from leakgauge.runtime.parallel import worker_count
from leakgauge.runtime.progress import Progress, ProgressStep
from leakgauge.runtime.versions import environment


def run_reconstruction(options: ReconstructOptions, run: RunContext) -> ReportData:
    """Attack each trial's update under each defence, and report what was rebuilt."""
    policy, sharing, progress = run.policy, ClientConfig.of(options), run.progress
    subject = AuditedNetwork.from_options(options)
    names = [parse_defence(text).name for text in options.defence] or ["none"]
    data = run.reader(options.data)(subject.expected)
    plan = TrialSchedule.of(
        RoundSimulator.of(subject, data.records, sharing), data.records, options
    )
    results, count = _run_trials(plan, names, progress), options.trials
    figures = {
        name: ReconstructionResult(results[at * count :][:count]) for at, name in enumerate(names)
    }
    works = _attack_control(plan, list(figures.values()), progress)
    settings: dict[str, JsonValue] = {
        **options.provenance(),
        "iterations": int(plan.effort.iterations),
        "restarts": int(plan.effort.restarts),
        "known_labels": bool(plan.known_labels),
        "defence": [*names],
        "device": subject.device,
    }
    return ReportData.of(
        Message("reconstruct.report_title", model=subject.name),
        {ID: reconstruction_finding(plan, figures, works, policy, named=bool(options.defence))},
        provenance={
            "seed": int(options.seed),
            "settings": {**provenance.task_provenance(data), **sharing.settings(), **settings},
            "data": provenance.data_provenance(data, np.ones(len(data.records), dtype=bool)),
            "model": subject.provenance(),
            **environment(["torch"]),
        },
    )


def _run_trials(
    plan: TrialSchedule, defences: Sequence[str], progress: Progress
) -> list[TrialResult]:
    """Run all trials in parallel, and return the results in order of defence, then trial.

    Each runs on one core, whose small sums gain nothing from more.
    """
    tasks = [(defence, at) for defence in defences for at in range(len(plan.rounds))]
    workers = min(worker_count(plan.options.jobs), len(tasks)) if plan.x.is_cpu else 1
    # No memory maps: they would put the user's rows in a temporary file.
    parallel = Parallel(workers, return_as="generator", batch_size=1, max_nbytes=None)
    name, started, results = "Attacking updates", time.monotonic(), []
    progress(ProgressStep(name, 0, len(tasks)))
    try:
        for result in parallel(delayed(run_trial)(plan.trial(at), text) for text, at in tasks):
            results.append(result)
            left = (time.monotonic() - started) * (len(tasks) / len(results) - 1)
            progress(ProgressStep(name, len(results), len(tasks), left))
    except (BrokenExecutor, PicklingError) as error:
        raise InputError(
            f"A worker process could not run the network, or ran out of memory "
            f"({first_line(error)}). Try --jobs 1."
        ) from error
    return results


def _attack_control(
    plan: TrialSchedule, figures: Sequence[ReconstructionResult], progress: Progress
) -> Control:
    """Return the positive control `attack_ineffective`, which holds if the attacks can succeed.

    Attacks that found nothing are tried on the easiest case: one record, and no defence.
    """
    holds = Control(
        code="attack_ineffective",
        title=Message("reconstruct.attack_ineffective.title"),
        outcome="holds",
        message=Message("reconstruct.attack_ineffective.beat_a_guess"),
    )
    if any(each.excess.above(0) for each in figures):
        return holds
    progress(ProgressStep("Checking the attacks on one undefended record"))
    trial = plan.trial(0)
    # BatchNorm cannot train on a single row.
    size = 1 if plan.images or len(plan.scene.weights) == plan.scene.size else min(len(trial.x), 2)
    simulator = replace(plan.scene, sharing=ClientConfig(batch_size=size))
    easiest = replace(trial, scene=simulator, x=trial.x[:size], y=trial.y[:size])
    easy = ReconstructionResult([run_trial(easiest, "none")])
    if easy.chosen.by_trial("success_rate")[0] and easy.chosen.level > easy.control.level:
        return holds.model_copy(
            update={"message": Message("reconstruct.attack_ineffective.recover_one")}
        )
    update = {
        "outcome": "raised",
        "message": Message("reconstruct.attack_ineffective.raised"),
        "remedy": Message("reconstruct.attack_ineffective.remedy"),
    }
    return holds.model_copy(update=update)
