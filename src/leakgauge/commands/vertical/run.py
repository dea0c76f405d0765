"""`vertical` from the parties' tables to their model parts and the report."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from pydantic import JsonValue
from scipy.special import ndtr

from leakgauge.commands.shared.guarantee import (
    LABELS_NOTE,
    bound_estimate,
    earlier_run_controls,
    model_guarantee_findings,
    total_metrics,
    withheld_finding,
)
from leakgauge.commands.shared.report_text import threat_model
from leakgauge.commands.vertical import column_leakage, label_leakage
from leakgauge.commands.vertical.joint_model import JointModel
from leakgauge.commands.vertical.parties import LocalParties, RemotePartners
from leakgauge.commands.vertical.training import (
    Participants,
    SharedPeople,
    TrainingPlan,
    VerticalRun,
    train_jointly,
)
from leakgauge.commands.vertical.utility import joint_utility, private_joint_utility
from leakgauge.data.records import Records
from leakgauge.dp.entropy import Entropy
from leakgauge.dp.spending import SpendingAccount
from leakgauge.errors import listing, quote
from leakgauge.federated.vertical.part import PART_SUFFIX
from leakgauge.federated.vertical.psi import Alignment, align
from leakgauge.messages import Message, sentences
from leakgauge.report.builder import build_finding, judge
from leakgauge.report.formatting import percent
from leakgauge.report.policy import Policy
from leakgauge.report.schema import Control, Finding, ReportData, ReportWarning, Row
from leakgauge.runtime.parallel import limit_threads
from leakgauge.runtime.progress import Progress, ProgressStep
from leakgauge.runtime.versions import environment
from leakgauge.stats.estimate import Estimate


@dataclass(frozen=True)
class JointArtifact:
    """The model as the user gets it, and its files by name."""

    predictor: JointModel
    files: Mapping[str, bytes]


def run_vertical(
    parties: LocalParties,
    settings: TrainingPlan,
    policy: Policy,
    progress: Progress,
    *,
    remote: RemotePartners | None,
    baselines: bool,
    folder: Path | None,
) -> tuple[ReportData, ReportData, JointArtifact]:
    """The report, the one to save, and the model. Under ε the second has no true label in it."""
    policy, account = policy.without_defaults("column_leakage", "excess_auc"), None
    if ledger := settings.ledger:
        account = SpendingAccount.open(
            folder, "vertical", epsilon=ledger.epsilon(), delta=ledger.delta
        )
    # A simulation hides nothing from anyone, so it imitates the guard's blur and can be repeated.
    entropy = Entropy() if remote or settings.ledger else Entropy.seeded(settings.seed)
    with _connect(parties, settings, remote) as cast:
        progress(ProgressStep("Finding the people in common"))
        found = align(cast.talk, parties.leader.ids)
        found.require_some()
        if account and remote:
            # Partners get the noisy labels even if the run is then cut short.
            account.charge()
        run = train_jointly(
            cast, SharedPeople(parties, found.shared, settings.seed), settings, entropy, progress
        )
    kept = [run.trained.part, *(p.part for p in cast.partners.values() if p.part)]
    files = {part.name + PART_SUFFIX: part.to_bytes() for part in kept}
    # The fits are small, and more threads make them slower on a machine that has other work.
    with limit_threads(1):
        utility, works = joint_utility(run, policy, progress, baselines)
        if remote:
            labels = _skipped_finding("label_leakage", label_leakage.TITLE, policy).model_copy(
                update={
                    "threat_model": label_leakage.label_threat_model(run),
                    "protected_unit": "person",
                }
            )
            columns = _skipped_finding("column_leakage", column_leakage.TITLE, policy)
        else:
            labels = label_leakage.label_finding(run, policy, works, progress, baselines)
            progress(ProgressStep("Attacking the columns"))
            columns = column_leakage.column_finding(run, policy, works)
    report = partial(
        ReportData.of,
        Message("vertical.title", parties=listing(found.sizes)),
        warnings=[*_stale_part_warnings(folder, files), *data_warnings(run)],
        provenance=_provenance(run, files),
    )
    findings = {
        "utility": utility,
        "label_leakage": labels,
        "column_leakage": columns,
        **_guarantee_findings(run, policy, account),
        "alignment": alignment_finding(run, found, policy),
    }
    covered: dict[str, Finding] = {}
    if account and ledger:
        covered |= _guarantee_findings(run, policy, account, saved=True)
        covered["utility"] = private_joint_utility(
            run, policy, account.evaluation_mu(ledger), entropy
        )
        for name in () if remote else ("label_leakage", "column_leakage"):
            covered[name] = withheld_finding(name, findings[name].title, policy)
    parts = JointArtifact(JointModel({part.name: part for part in kept}), files)
    return report(findings), report(findings | covered), parts


@contextmanager
def _connect(
    parties: LocalParties, settings: TrainingPlan, remote: RemotePartners | None
) -> Iterator[Participants]:
    if remote is None:
        yield Participants.simulated(parties, "split" if settings.model == "split" else "logistic")
        return
    with remote.talk() as talk:
        yield Participants(talk)


def _skipped_finding(name: str, title: str, policy: Policy) -> Finding:
    return build_finding(
        judge(name, {}, policy, skipped=True),
        title=title,
        summary=Message("vertical.skipped.summary"),
        next_steps=[Message("vertical.skipped.simulate")],
    )


def _stale_part_warnings(
    folder: Path | None, files: Mapping[str, bytes]
) -> Iterator[ReportWarning]:
    there = sorted(path.name for path in folder.glob(f"*{PART_SUFFIX}")) if folder else []
    if older := [name for name in there if name not in files]:
        message = Message("vertical.warning.stale_model", files=listing(older))
        yield ReportWarning(code="stale_model", message=message)


def _provenance(run: VerticalRun, files: Mapping[str, bytes]) -> dict[str, JsonValue]:
    people, settings, terms = run.people, run.settings, run.terms
    data: dict[str, JsonValue] = {}
    for name, holding in people.holdings.items():
        y = people.y if holding.y is not None else np.zeros_like(people.y)
        data[name] = {
            "source": holding.source,
            "encoding": holding.encoding,
            "records": len(y),
            "features": listing(holding.x.columns, most=60),
            # A hash would let a reader test guesses at one person's label.
            **(
                {}
                if settings.ledger
                else {"sha256": Records(x=holding.x, y=y, classes=None).digest()}
            ),
        }
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    shape = {"width", "depth"} if terms.model == "split" else set()
    used = {"protect", "batch_size", "epochs", "learning_rate", "seed", *shape}
    return {
        **environment(["openmined-psi", "tenseal", *(["torch"] if shape else [])]),
        "data": data,
        "model": {
            "name": terms.model,
            "saved_as": next(iter(files)),
            "file_sha256": next(iter(hashes.values())),
            "parts": {**hashes},
        },
        "settings": {
            **terms.model_dump(include=used),
            "label": people.parties.label,
            "batch_guard": bool(settings.batch_guard),
            "epsilon": None if settings.epsilon is None else float(settings.epsilon),
            "started": [*people.parties.starts],
            "simulated": bool(run.cast.partners),
        },
    }


def _guarantee_findings(
    run: VerticalRun, policy: Policy, account: SpendingAccount | None, *, saved: bool = False
) -> dict[str, Finding]:
    """Encryption earns none, so without noise there is a finding only if the policy asks for it.

    A finding that is to be `saved` beside the model leaves out what the true labels decide.
    """
    if (ledger := run.settings.ledger) is None or account is None:
        return model_guarantee_findings(None, policy)
    epsilon, noise = ledger.epsilon(), ledger.entries[0].noise
    started = Control(
        code="start_saw_labels",
        title=Message("vertical.start_saw_labels.title"),
        outcome="raised",
        message=Message("vertical.start_saw_labels.message"),
        remedy=Message("vertical.start_saw_labels.remedy"),
    )
    doubts = [started] if run.trained.part.name in run.people.parties.starts else []
    return {
        "guarantee": build_finding(
            judge(
                "guarantee",
                {
                    "epsilon": bound_estimate(epsilon, Message("vertical.guarantee.bound_note")),
                    "delta": Estimate.exact(ledger.delta),
                    "noise": Estimate.exact(noise),
                    **total_metrics(account),
                },
                policy,
                controls=[
                    *doubts,
                    *([] if saved else _lone_class_controls(run)),
                    *earlier_run_controls(account),
                ],
            ),
            steps={"fail": [Message("vertical.guarantee.lower_epsilon")]},
            title=Message("vertical.guarantee.title"),
            summary=Message(
                "vertical.guarantee.summary_started" if doubts else "vertical.guarantee.summary",
                epsilon=epsilon,
                delta=ledger.delta,
            ),
            meaning=Message("vertical.guarantee.meaning", rate=percent(float(ndtr(0.5 / noise)))),
            protected_unit="label",
            threat_model=threat_model(
                attacker=Message("vertical.guarantee.threat.attacker"),
                sees=Message("vertical.guarantee.threat.sees"),
                wants=Message("vertical.guarantee.threat.one_label"),
                unit=Message("vertical.guarantee.threat.one_label"),
                adjacency=Message("vertical.guarantee.threat.adjacency"),
                sampling=Message("vertical.guarantee.threat.sampling"),
                trusted=Message("vertical.guarantee.threat.trusted"),
                public=Message("vertical.guarantee.threat.public"),
            ),
            not_tested=[
                Message("vertical.guarantee.not_tested.columns"),
                LABELS_NOTE,
                Message("vertical.guarantee.not_tested.other_runs"),
            ],
        )
    }


def _lone_class_controls(run: VerticalRun) -> list[Control]:
    """The classes are read off the true labels, so changing a class's only label would show."""
    if np.bincount(run.people.parties.y).min() > 1:
        return []
    return [
        Control(
            code="lone_class",
            title=Message("vertical.lone_class.title"),
            outcome="raised",
            message=Message("vertical.lone_class.message"),
            remedy=Message("vertical.lone_class.remedy"),
        )
    ]


def alignment_finding(run: VerticalRun, found: Alignment, policy: Policy) -> Finding:
    shared, talk = len(found.shared), run.cast.talk
    rows = [
        Row(
            name=name,
            metrics={
                "people": Estimate.exact(size),
                "shared_share": Estimate.exact(shared / size),
                "inputs": Estimate.exact(run.trained.inputs[name]),
            },
            note=Message("vertical.alignment.has_label") if name == talk.party.name else "",
        )
        for name, size in found.sizes.items()
    ]
    sees = sentences(
        Message("vertical.alignment.threat.sees"),
        Message("vertical.alignment.threat.sees_groups") if rows[2:] else None,
    )
    return build_finding(
        judge(
            "alignment",
            {
                "shared": Estimate.exact(shared),
                "bytes": Estimate.exact(talk.sent + talk.received),
            },
            policy,
        ),
        title=Message("vertical.alignment.title"),
        summary=Message(
            "vertical.alignment.summary",
            shared=shared,
            training=run.terms.training,
            held_out=shared - run.terms.training,
        ),
        meaning=Message("vertical.alignment.simulated") if run.cast.partners else "",
        threat_model=threat_model(
            attacker=Message("vertical.alignment.threat.attacker"),
            sees=sees,
            wants=Message("vertical.alignment.threat.wants"),
        ),
        rows=rows,
        rows_title=Message("vertical.alignment.rows_title"),
    )


def data_warnings(run: VerticalRun) -> Iterator[ReportWarning]:
    parties = run.people.parties
    parts = {n: partner.part for n, partner in run.cast.partners.items() if partner.part}
    for name, part in ({run.trained.part.name: run.trained.part} | parts).items():
        holding = parties.holdings[name]
        if holding.repeats:
            message = Message(
                "vertical.warning.repeated_rows", file=holding.source, rows=holding.repeats
            )
            yield ReportWarning(code="repeated_rows", message=message)
        used = {column.name for column in part.encoding.columns}
        if unused := [column for column in holding.x.columns if column not in used]:
            message = Message(
                "vertical.warning.unused_columns", party=quote(name), columns=listing(unused)
            )
            yield ReportWarning(code="unused_columns", message=message)
    # Only a simulation can compare the ids that did not match.
    shared = set(run.people.shared)
    bare = [
        {re.sub(r"^0+(?=\d)|\W", "", i) for i in h.ids if i not in shared}
        for h in parties.holdings.values()
    ]
    if bare[1:] and (lost := len(set.intersection(*bare))):
        message = Message("vertical.warning.near_ids", ids=lost)
        yield ReportWarning(code="near_ids", message=message)
    if parties.starts:
        message = Message("vertical.warning.started", parties=listing(parties.starts))
        yield ReportWarning(code="started", message=message)
