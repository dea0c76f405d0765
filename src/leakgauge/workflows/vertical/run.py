"""From the parties' tables to their parts and the report."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from pydantic import JsonValue

from leakgauge.core.errors import listing
from leakgauge.core.findings import Caution, Finding, ReportData
from leakgauge.core.judging import judged
from leakgauge.core.policy import Policy
from leakgauge.core.progress import Progress, Step
from leakgauge.core.provenance import environment
from leakgauge.core.records import Records
from leakgauge.core.threads import threads
from leakgauge.federated.alignment import align
from leakgauge.federated.vertical.part import SUFFIX
from leakgauge.privacy.entropy import Entropy
from leakgauge.privacy.spending import Account
from leakgauge.workflows.unsaved import withheld
from leakgauge.workflows.vertical import column_leakage, label_leakage, overlap
from leakgauge.workflows.vertical.guarantee import label_guarantee
from leakgauge.workflows.vertical.joint import Joint
from leakgauge.workflows.vertical.parties import Parties
from leakgauge.workflows.vertical.remote import Remote
from leakgauge.workflows.vertical.settings import Settings
from leakgauge.workflows.vertical.training import Cast, People, Run, train
from leakgauge.workflows.vertical.usefulness import noisy_usefulness, usefulness


@dataclass(frozen=True)
class Parts:
    """The model as the user gets it, and its files by name."""

    predictor: Joint
    files: Mapping[str, bytes]


def run_vertical(
    parties: Parties,
    settings: Settings,
    policy: Policy,
    progress: Progress,
    *,
    remote: Remote | None,
    baselines: bool,
    folder: Path | None,
) -> tuple[ReportData, ReportData, Parts]:
    """The report, the one to save, and the model. Under ε the second has no true label in it."""
    policy, account = policy.without_defaults("column_leakage", "excess_auc"), None
    if ledger := settings.ledger:
        account = Account.open(folder, "vertical", epsilon=ledger.epsilon(), delta=ledger.delta)
    # A simulation hides nothing from anyone, so it imitates the guard's blur and can be repeated.
    entropy = Entropy() if remote or settings.ledger else Entropy.seeded(settings.seed)
    with _cast(parties, settings, remote) as cast:
        progress(Step("Finding the people in common"))
        found = align(cast.talk, parties.leader.ids)
        found.require_some()
        if account and remote:
            # Partners get the noisy labels even if the run is then cut short.
            account.charge()
        run = train(cast, People(parties, found.shared, settings.seed), settings, entropy, progress)
    kept = [run.trained.part, *(p.part for p in cast.partners.values() if p.part)]
    files = {part.name + SUFFIX: part.to_bytes() for part in kept}
    # The fits are small, and more threads make them slower on a machine that has other work.
    with threads(1):
        utility, works = usefulness(run, policy, progress, baselines)
        if remote:
            labels = _skipped("label_leakage", label_leakage.TITLE, policy).model_copy(
                update={"threat_model": label_leakage.threat_model(run), "protected_unit": "person"}
            )
            columns = _skipped("column_leakage", column_leakage.TITLE, policy)
        else:
            labels = label_leakage.label_leakage(run, policy, works, progress, baselines)
            progress(Step("Attacking the columns"))
            columns = column_leakage.column_leakage(run, policy, works)
    report = partial(
        ReportData.of,
        f"Vertical federation of {listing(found.sizes)}",
        warnings=[*_stale(folder, files), *overlap.cautions(run)],
        provenance=_provenance(run, files),
    )
    findings = {
        "utility": utility,
        "label_leakage": labels,
        "column_leakage": columns,
        **label_guarantee(run, policy, account),
        "alignment": overlap.alignment(run, found, policy),
    }
    covered: dict[str, Finding] = {}
    if account and ledger:
        covered |= label_guarantee(run, policy, account, saved=True)
        covered["utility"] = noisy_usefulness(run, policy, account.evaluation_mu(ledger), entropy)
        for name in () if remote else ("label_leakage", "column_leakage"):
            covered[name] = withheld(name, findings[name].title, policy)
    parts = Parts(Joint({part.name: part for part in kept}), files)
    return report(findings), report(findings | covered), parts


@contextmanager
def _cast(parties: Parties, settings: Settings, remote: Remote | None) -> Iterator[Cast]:
    if remote is None:
        yield Cast.simulated(parties, "split" if settings.model == "split" else "logistic")
        return
    with remote.talk() as talk:
        yield Cast(talk)


def _skipped(name: str, title: str, policy: Policy) -> Finding:
    finding = Finding(
        status="skipped",
        title=title,
        summary="Measuring this takes the labels and a partner's columns in one place.",
        next_steps=["Run a simulation on data that one party may hold in full."],
        metrics={},
    )
    return judged(name, finding, policy)


def _stale(folder: Path | None, files: Mapping[str, bytes]) -> Iterator[Caution]:
    there = sorted(path.name for path in folder.glob(f"*{SUFFIX}")) if folder else []
    if older := [name for name in there if name not in files]:
        message = f"The folder still holds {listing(older)}, which this report is not about."
        yield Caution(code="stale_model", message=message)


def _provenance(run: Run, files: Mapping[str, bytes]) -> dict[str, JsonValue]:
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
