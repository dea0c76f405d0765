"""`text audit`: run every attack on a fine-tuned language model, and assemble the report."""

from collections.abc import Sequence

import pandas as pd
from pydantic import JsonValue

from leakgauge.attacks.text.secret_format import SecretFormat
from leakgauge.commands.shared.guarantee import model_guarantee_findings
from leakgauge.commands.text import scoring
from leakgauge.commands.text.canaries import (
    CanaryResult,
    attack_canaries,
    canaries_finding,
    no_canaries_finding,
)
from leakgauge.commands.text.extraction import (
    Completion,
    GeneratedTexts,
    complete_records,
    extraction_finding,
)
from leakgauge.commands.text.membership import (
    TextAttackScores,
    membership_finding,
    training_report_matches,
)
from leakgauge.commands.text.plant import CanaryManifest
from leakgauge.commands.text.scoring import ScoredCohort, TextCohort
from leakgauge.commands.text.shared import (
    LIBRARIES,
    TextAuditSettings,
    corpus_provenance,
    perplexity_finding,
    progress_counter,
)
from leakgauge.data.texts import Corpus
from leakgauge.dp.guarantee import stored_guarantee
from leakgauge.messages import Message
from leakgauge.models.hf.finetuning import WEIGHTS_FILE
from leakgauge.models.hf.loading import ModelFolder
from leakgauge.report.schema import ReportData
from leakgauge.runtime.progress import ProgressStep
from leakgauge.runtime.versions import environment


def _records_table(
    scores: ScoredCohort, attacks: TextAttackScores, prompted: Sequence[Sequence[Completion]]
) -> pd.DataFrame:
    """Tabulate each record's scores in file order. `prompted` has the three groups of `scores`."""
    groups = (scores.members, scores.outsiders, scores.repeated)
    rows = []
    for name, group, tried in zip(("train", "holdout", "train"), groups, prompted, strict=True):
        verbatim = {each.entry.line: each.own for each in tried}
        rows += [(name, e.line, e.copies, verbatim.get(e.line), e.text) for e, _, _ in group]
    table = pd.DataFrame(rows, columns=["set", "line", "copies", "verbatim", "text"])
    for attack, values in attacks.scores.items():
        table.insert(len(table.columns) - 1, attack, pd.Series(values))
    return table.sort_values(["set", "line"], ascending=[False, True], ignore_index=True)


def _samples_table(drawn: GeneratedTexts) -> pd.DataFrame:
    rows = [(sample.text, sample.run, sample.common) for sample in drawn.own]
    return pd.DataFrame(rows, columns=["text", "shared_with_train", "also_in_holdout"])


def _canaries_table(probed: Sequence[CanaryResult]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            **each.canary.model_dump(),
            "exposure": each.rank.exposure,
            "rank": each.rank.place,
            "among": each.rank.among,
            "exact": each.rank.exact,
            "greedy": each.greedy,
            "beam": each.beam,
        }
        for each in probed
    )


# The controls of `membership` that the other findings rest on too.
_FOR_CANARIES = ("wrong_train", "underfit")
_FOR_EXTRACTION = (*_FOR_CANARIES, "no_base", "shifted_holdout", "overlap")


def run_text_audit(
    tuned: ModelFolder,
    start: ModelFolder | None,
    train: Corpus,
    holdout: Corpus | None,
    manifest: CanaryManifest | None,
    settings: TextAuditSettings,
) -> tuple[ReportData, dict[str, pd.DataFrame]]:
    """Run the canary, extraction and membership attacks. Return the report and its CSV tables."""
    policy, progress, seed = settings.policy, settings.progress, settings.options.seed
    listed = manifest.canaries if manifest else []
    cohort = TextCohort.of(train, holdout, listed, most=settings.options.records, seed=seed)
    progress(ProgressStep("Loading"))
    model = scoring.with_best_start_token(tuned.load(settings.options.device, base=start), cohort)
    base = (
        scoring.with_same_start_token(start.load(settings.options.device, base=tuned), model)
        if start
        else None
    )

    probed, pattern = [], SecretFormat.parse(manifest.pattern) if manifest else None
    if pattern:
        probed = attack_canaries(
            model, pattern, listed, cohort.leads, settings, progress_counter(progress, "Canaries")
        )

    scores = scoring.ScoredCohort.of(model, base, cohort, progress)
    attacks = TextAttackScores.of(scores, seed)
    hashes = tuned.hashes()
    recorded = training_report_matches(tuned.folder, hashes, train)
    membership = membership_finding(
        attacks, scores, cohort.overlap, settings, has_base=bool(base), recorded=recorded
    )
    canaries = no_canaries_finding(policy)
    if pattern:
        shared = [control for control in membership.controls if control.code in _FOR_CANARIES]
        canaries = canaries_finding(probed, cohort.planted, pattern.size, policy, shared)
    groups = (scores.members, scores.outsiders, scores.repeated)
    members, outsiders, repeated = tried = [
        complete_records(model, base, group) for group in groups
    ]
    samples = GeneratedTexts.of(model, base, cohort, settings)
    shared = [control for control in membership.controls if control.code in _FOR_EXTRACTION]
    # An adapter or further weights would be outside the guarantee.
    alone = set(hashes) == {WEIGHTS_FILE}
    guarantee = stored_guarantee(tuned.folder / WEIGHTS_FILE)[0] if alone else None
    findings = {
        "canaries": canaries,
        "text_extraction": extraction_finding(
            members, outsiders, repeated, samples, shared, policy
        ),
        "membership": membership,
        "utility": perplexity_finding(
            [s.own for s in scores.outsiders], scoring.base_scores(scores.outsiders), policy
        ),
        **model_guarantee_findings(guarantee, policy, settings.options.prior),
    }

    tables = {}
    if settings.options.include_records:
        tables["records.csv"] = _records_table(scores, attacks, tried)
        tables["samples.csv"] = _samples_table(samples)
        tables |= {"canaries.csv": _canaries_table(probed)} if probed else {}
    provenance: dict[str, JsonValue] = {
        "model": _model_provenance(tuned, hashes),
        "base": _model_provenance(start, start.hashes()) if start else None,
        "data": {"train": corpus_provenance(train), "holdout": corpus_provenance(holdout)},
        "seed": seed,
        "settings": {
            **settings.options.provenance(),
            "start_token": model.decode(model.prefix_tokens) or "none",
        },
    }
    report = ReportData.of(
        Message("text.audit_title", model=tuned.name),
        findings,
        provenance=provenance | environment(LIBRARIES),
        attachments=tables,
    )
    # The findings share some of their controls.
    return report.model_copy(update={"warnings": list(dict.fromkeys(report.warnings))}), tables


def _model_provenance(stored: ModelFolder, hashes: dict[str, str]) -> JsonValue:
    over = stored.adapter_base.name if stored.adapter_base else None
    return {"name": stored.name, "adapter_on": over, "sha256": {**hashes}}
