"""The audit of a language model, from start to finish."""

import pandas as pd
from pydantic import JsonValue

from leakgauge.attacks.text.pattern import Pattern
from leakgauge.core.findings import ReportData
from leakgauge.core.progress import Step
from leakgauge.core.provenance import environment
from leakgauge.data.texts import Corpus
from leakgauge.models.language.loading import Stored
from leakgauge.models.language.tuning import WEIGHTS_FILE
from leakgauge.privacy.guarantee import stored_guarantee
from leakgauge.workflows.guarantee import of_model
from leakgauge.workflows.text import attachments, scoring
from leakgauge.workflows.text.canaries import canaries, without_canaries
from leakgauge.workflows.text.cohort import Cohort
from leakgauge.workflows.text.common import LIBRARIES, Settings, of_corpus, teller, utility
from leakgauge.workflows.text.controls import trained_on
from leakgauge.workflows.text.extraction import prompted, text_extraction
from leakgauge.workflows.text.manifest import Manifest
from leakgauge.workflows.text.membership import Evidence, membership
from leakgauge.workflows.text.probing import probe
from leakgauge.workflows.text.sampling import Samples

# The controls of `membership` that the other findings rest on too.
_FOR_CANARIES = ("wrong_train", "underfit")
_FOR_EXTRACTION = (*_FOR_CANARIES, "no_base", "shifted_holdout", "overlap")


def run_audit(
    tuned: Stored,
    start: Stored | None,
    train: Corpus,
    holdout: Corpus | None,
    manifest: Manifest | None,
    settings: Settings,
) -> tuple[ReportData, dict[str, pd.DataFrame]]:
    """The report, and the tables that are saved beside it."""
    policy, progress, seed = settings.policy, settings.progress, settings.seed
    listed = manifest.canaries if manifest else []
    cohort = Cohort.of(train, holdout, listed, most=settings.records, seed=seed)
    progress(Step("Loading"))
    model = scoring.opened(tuned.load(settings.device, base=start), cohort)
    base = scoring.opened_like(start.load(settings.device, base=tuned), model) if start else None

    probed, pattern = [], Pattern.parse(manifest.pattern) if manifest else None
    if pattern:
        probed = probe(model, pattern, listed, cohort.leads, settings, teller(progress, "Canaries"))

    scores = scoring.Scores.of(model, base, cohort, progress)
    evidence = Evidence.of(scores, seed)
    hashes = tuned.hashes()
    recorded = trained_on(tuned.folder, hashes, train)
    belonging = membership(
        evidence, scores, cohort.overlap, settings, has_base=bool(base), recorded=recorded
    )
    secrets = without_canaries(policy)
    if pattern:
        shared = [control for control in belonging.controls if control.code in _FOR_CANARIES]
        secrets = canaries(probed, cohort.planted, pattern.size, policy, shared)
    groups = (scores.members, scores.outsiders, scores.repeated)
    members, outsiders, repeated = tried = [prompted(model, base, group) for group in groups]
    samples = Samples.of(model, base, cohort, settings)
    shared = [control for control in belonging.controls if control.code in _FOR_EXTRACTION]
    # An adapter or further weights would be outside the guarantee.
    alone = set(hashes) == {WEIGHTS_FILE}
    guarantee = stored_guarantee(tuned.folder / WEIGHTS_FILE)[0] if alone else None
    findings = {
        "canaries": secrets,
        "text_extraction": text_extraction(members, outsiders, repeated, samples, shared, policy),
        "membership": belonging,
        "utility": utility(
            [s.own for s in scores.outsiders], scoring.base_readings(scores.outsiders), policy
        ),
        **of_model(guarantee, policy, settings.prior),
    }

    tables = {}
    if settings.include_records:
        tables["records.csv"] = attachments.records(scores, evidence, tried)
        tables["samples.csv"] = attachments.samples(samples)
        tables |= {"canaries.csv": attachments.canaries(probed)} if probed else {}
    provenance: dict[str, JsonValue] = {
        "model": _of_model(tuned, hashes),
        "base": _of_model(start, start.hashes()) if start else None,
        "data": {"train": of_corpus(train), "holdout": of_corpus(holdout)},
        "seed": seed,
        "settings": {
            "records": settings.records,
            "samples": settings.samples,
            "exact": settings.exact,
            "prior": settings.prior,
            "start_token": model.decode(model.prefix_tokens) or "none",
            "device": settings.device,
        },
    }
    report = ReportData.of(
        f"Text audit of {tuned.name}",
        findings,
        provenance=provenance | environment(LIBRARIES),
        attachments=tables,
    )
    # The findings share some of their controls.
    return report.model_copy(update={"warnings": list(dict.fromkeys(report.warnings))}), tables


def _of_model(stored: Stored, hashes: dict[str, str]) -> JsonValue:
    over = stored.adapter_base.name if stored.adapter_base else None
    return {"name": stored.name, "adapter_on": over, "sha256": {**hashes}}
