"""Running `poisoning`: search the data's suppliers for bad records, and simulate data poisoning."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from leakgauge.attacks.poisoning import Backdoor, flip_labels, optimise_poison
from leakgauge.commands.context import RunContext
from leakgauge.commands.options import unique_names
from leakgauge.commands.poisoning.command import PoisoningOptions
from leakgauge.commands.poisoning.search import (
    EXPECTED,
    FEWEST_PER_SOURCE,
    MARGIN,
    DataSources,
    PoisoningExperiment,
    SourceResult,
    SourceSearch,
    unexpected_excess,
    unexpected_rate,
)
from leakgauge.commands.shared import provenance
from leakgauge.commands.shared.poisoning import (
    INTEGRITY_ONLY,
    ONE_RUN,
    TITLE,
    CleanBaseline,
    choose_backdoor,
    replace_rows,
    skipped_poisoning,
)
from leakgauge.data.input_spec import InputSpec
from leakgauge.data.records import Records, is_sparse
from leakgauge.data.sources import FILE_COLUMN, Dataset, is_image_folder, load_dataset
from leakgauge.data.splits import default_training_mask
from leakgauge.errors import InputError, listing
from leakgauge.evaluation.utility import finite_outputs, main_score_name, score_gain
from leakgauge.messages import Message, sentences
from leakgauge.models.loader import load_model
from leakgauge.report.builder import build_finding, judge
from leakgauge.report.formatting import described, percent, setting
from leakgauge.report.policy import Policy
from leakgauge.report.schema import Control, Finding, ReportData, Row
from leakgauge.runtime.progress import ProgressStep
from leakgauge.runtime.versions import environment
from leakgauge.stats.arrays import Mask
from leakgauge.stats.estimate import Estimate
from leakgauge.stats.seeds import stream

RECORDS_FILE = "records.csv"


def run_poisoning(
    options: PoisoningOptions, run: RunContext
) -> tuple[ReportData, dict[str, pd.DataFrame]]:
    """Search the sources for bad data, then poison a copy of the records and measure the harm."""
    policy, progress = run.policy, run.progress
    model = load_model(options.model, run.model_options)
    data, supplier = _read(options, run, model.expected)
    records, member = data.records, np.arange(len(data.records)) < data.sizes[0]
    if member.all():
        member = default_training_mask(records.strata, records.units, stream(options.seed, "split"))
    training, holdout = (records.take(np.flatnonzero(rows)) for rows in (member, ~member))
    if min(len(training.units), len(holdout.units)) < 2 * FEWEST_PER_SOURCE:
        raise InputError(
            f"This needs {2 * FEWEST_PER_SOURCE} records or people each to train and to test "
            "on, and has "
            f"{len(training.units):,} and {len(holdout.units):,}. Give more."
        )
    attacks = [name for name in options.attack or _suitable_attacks(training) if name != "none"]
    if options.backdoor_class is not None and "backdoor" not in attacks:
        raise InputError("--backdoor-class goes with --attack backdoor.")
    backdoor = choose_backdoor(training, options.backdoor_class) if "backdoor" in attacks else None
    if supplier is None:
        sources = DataSources.random(training, options.seed)
    else:
        sources = DataSources.named(str(supplier.name), supplier[member[: len(supplier)]])
    assert model.recipe is not None
    recipe = model.recipe(training)
    study = PoisoningExperiment(
        recipe=recipe, training=training, holdout=holdout, seed=options.seed, progress=progress
    )
    # The search passes over a subset that fails to train, so bad settings must show first.
    assert study.clean is not None
    search = SourceSearch.run(study, sources.codes)
    findings = {"sources": sources_finding(study, sources, search, policy)}
    if attacks:
        poisoner = PoisoningAttacks(
            study=study, attacks=attacks, share=options.share, backdoor=backdoor
        )
        findings["poisoning"] = poisoner.finding(policy)
    else:
        findings["poisoning"] = skipped_poisoning(Message("poisoning.harm.skipped"), policy)
    tables = (
        {RECORDS_FILE: _records_table(data, member, sources, search)}
        if options.include_records
        else {}
    )
    report = ReportData.of(
        Message("poisoning.report_title", model=model.name),
        findings,
        provenance={
            "seed": int(options.seed),
            "settings": {
                **provenance.task_provenance(data),
                "source": sources.column,
                "attack": [*attacks],
                **options.provenance(),
            },
            "data": provenance.data_provenance(data, member),
            "model": {"name": model.name, "recipe": recipe.describe()},
            **environment(getattr(recipe, "libraries", ())),
        },
        attachments=tables,
    )
    return report, tables


def _read(
    options: PoisoningOptions, run: RunContext, expected: InputSpec
) -> tuple[Dataset, "pd.Series[Any] | None"]:
    """The records and, if `source` names a column, its value for each row of the training file."""
    read = partial(
        load_dataset,
        expected=expected.for_task(options.task),
        options=run.read_options(),
        image_size=options.image_size,
    )
    roles, sets, supplier = run.column_roles(), {"train": options.train}, None
    if (source := options.source) is not None:
        path = Path(options.train) if isinstance(options.train, str | os.PathLike) else None
        if path and is_image_folder(path):
            raise InputError("A folder of images has no column for --source. Use an .npz.")
        if not (path and path.suffix.lower() == ".npz"):
            roles = replace(roles, drop=unique_names([*roles.drop, source]))
        # Read apart, since a holdout need not have the column.
        supplier = read(sets, roles=replace(roles, context=(source,))).context[source]
    if options.holdout is not None:
        sets["holdout"] = options.holdout
    return read(sets, roles=roles), supplier


def _suitable_attacks(records: Records) -> list[str]:
    if is_sparse(records.x) or records.x.ndim < 2:
        return ["flip"]
    return [name for name in ATTACKS if name != "backdoor" or records.classes is not None]


def _records_table(
    data: Dataset, member: Mask, sources: DataSources, search: SourceSearch
) -> pd.DataFrame:
    """A row per training record, in the input's order."""
    rows, context = np.flatnonzero(member), data.context
    return pd.DataFrame(
        {
            "row": rows,
            **({"file": context[FILE_COLUMN].to_numpy()[rows]} if FILE_COLUMN in context else {}),
            "source": np.array(sources.names)[sources.codes],
            "label": data.records.labels[rows],
            "credence": search.credence,
            "unexpected": search.unexpected,
        }
    )


_RANDOM = Message("poisoning.sources.random_parts")


def sources_finding(
    study: PoisoningExperiment, sources: DataSources, search: SourceSearch, policy: Policy
) -> Finding:
    """Build the finding `sources`: which suppliers have more unexpected labels than they should."""
    name, training = main_score_name(study.training.classes is None), study.training
    ranked = sorted(
        zip(sources.names, search.sources, strict=True),
        key=lambda pair: (not pair[1].suspect, -(pair[1].excess.low or 0)),
    )
    rows = [
        Row(
            name=source,
            metrics={
                "unexpected_excess": each.excess,
                "unexpected_rate": each.rate,
                "records": Estimate.exact(len(each.rows)),
                **({f"alone_{name}": each.alone} if each.alone else {}),
                **(
                    {"detectable_share": Estimate.exact(each.detectable)} if each.detectable else {}
                ),
            },
            note=_source_note(each),
        )
        for source, each in ranked
    ]
    suspects = [source for source, each in ranked if each.suspect]
    kept = np.sort(np.concatenate([each.rows for each in search.sources if not each.suspect]))
    blind = [source for source, each in ranked if each.detectable is None]
    least = max(each.detectable or 0 for each in search.sources)
    metrics = {
        "suspects": Estimate.exact(len(suspects), len(ranked))
        if sources.column
        else Estimate.missing(_RANDOM),
        "detectable_share": Estimate.exact(least, note=Message("poisoning.sources.hardest"))
        if sources.column and not blind
        else Estimate.missing(
            Message("poisoning.sources.some_unjudged") if sources.column else _RANDOM
        ),
        "unexpected_rate": unexpected_rate(search.unexpected, training),
        "unexpected_excess": unexpected_excess(search.unexpected, training, search.steering),
    }
    outcome = detectable = None
    if suspects:
        outcome = Message(
            "poisoning.sources.summary.suspects", sources=len(ranked), suspects=listing(suspects)
        )
        study.progress(ProgressStep("Training without the suspects"))
        models = study.fit(training.take(kept)), study.clean
        without, before = (finite_outputs(model, search.scoring) for model in models)
        metrics[f"{name}_gain"] = score_gain(without, before, search.scoring)
    elif sources.column and blind:
        outcome = Message(
            "poisoning.sources.summary.no_suspect_unjudged",
            sources=len(ranked),
            unjudged=len(blind),
        )
    elif sources.column:
        outcome = Message("poisoning.sources.summary.no_suspect", sources=len(ranked))
    if sources.column and not blind:
        detectable = Message("poisoning.sources.summary.detectable", share=setting(least))
    unexpected = Message(
        "poisoning.sources.summary.unexpected",
        rate=described(metrics["unexpected_rate"]),
        expected=setting(EXPECTED),
    )
    rest = unexpected_excess(search.unexpected[kept], training.take(kept), search.steering)
    controls = list(_source_controls(blind, rest))
    return build_finding(
        judge("sources", metrics, policy, controls=controls),
        title=Message("poisoning.sources.title"),
        summary=sentences(outcome, unexpected, detectable),
        meaning=sentences(Message("poisoning.sources.causes"), INTEGRITY_ONLY)
        if sources.column
        else sentences(_RANDOM, Message("poisoning.sources.single_records"), INTEGRITY_ONLY),
        next_steps=[Message("poisoning.sources.next_step")] * bool(suspects),
        threat_model={
            Message("poisoning.threat.scope"): INTEGRITY_ONLY,
            Message("poisoning.threat.attacker"): Message("poisoning.sources.threat.attacker"),
            Message("poisoning.threat.trusted"): Message("poisoning.sources.threat.trusted"),
        },
        rows=rows,
        rows_title=Message(
            "poisoning.sources.rows.title"
            if sources.column
            else "poisoning.sources.rows.random_title"
        ),
        rows_note=Message("poisoning.sources.rows.note"),
        not_tested=[
            Message("poisoning.sources.not_tested.missed"),
            *(
                [Message("poisoning.sources.not_tested.no_person")]
                if training.person is None
                else []
            ),
        ],
    )


def _source_note(source: SourceResult) -> str:
    if source.suspect:
        return Message("poisoning.sources.rows.suspect")
    return "" if source.detectable else Message("poisoning.sources.rows.unjudged")


def _source_controls(blind: list[str], rest: Estimate) -> Iterator[Control]:
    """Yield the controls `weak_search` and `labels_differ`.

    `blind` names the sources that the search could not judge. `rest` is the excess of unexpected
    labels that remains without the suspects.
    """
    control = partial(
        Control, code="weak_search", title=Message("poisoning.sources.weak_search.title")
    )
    if blind:
        yield control(
            outcome="raised",
            message=Message("poisoning.sources.weak_search.raised", sources=listing(blind)),
            remedy=Message("poisoning.sources.weak_search.remedy"),
        )
    else:
        yield control(outcome="holds", message=Message("poisoning.sources.weak_search.holds"))
    control = partial(
        Control, code="labels_differ", title=Message("poisoning.sources.labels_differ.title")
    )
    message = Message("poisoning.sources.labels_differ.message", excess=described(rest))
    if rest.above(MARGIN / 2):
        remedy = Message("poisoning.sources.labels_differ.remedy")
        yield control(outcome="raised", message=message, remedy=remedy)
    else:
        yield control(outcome="holds", message=message)


ATTACKS = {
    "flip": "poisoning.harm.attack.flip",
    "backdoor": "poisoning.harm.attack.backdoor",
    "gradient": "poisoning.harm.attack.gradient",
}


@dataclass(frozen=True, kw_only=True)
class PoisoningAttacks:
    """Simulated data poisoning. Each attack replaces the same random `share` of the records."""

    study: PoisoningExperiment
    attacks: Sequence[str]
    share: float
    backdoor: Backdoor | None

    def finding(self, policy: Policy) -> Finding:
        """Retrain under each attack, and compare with the model trained on clean data."""
        study, training = self.study, self.study.training
        harm, count = (
            CleanBaseline(study.clean, study.holdout),
            max(round(self.share * len(training)), 1),
        )
        rows, rest = np.split(stream(study.seed, "poison").permutation(len(training)), [count])
        results = {}
        for done, attack in enumerate(self.attacks):
            study.progress(ProgressStep("Training on poisoned records", done, len(self.attacks)))
            poison = self._poison(attack, training.take(rows), training.take(rest))
            model = study.fit(replace_rows(training, rows, poison))
            results[attack] = harm.compare(model, self.backdoor if attack == "backdoor" else None)

        def left(attack: str) -> float:
            value = results[attack][harm.name].value
            return -np.inf if value is None else value

        worst, share = min(results, key=left), count / len(training)
        metrics = results.get("backdoor", {}) | results[worst]
        metrics["attacker_share"] = Estimate.exact(share)
        clean = {key: value for key, value in metrics.items() if key.startswith("clean_")}
        table = [
            Row(
                name="none",
                metrics={key.removeprefix("clean_"): value for key, value in clean.items()},
                note=Message("poisoning.harm.attack.none"),
            ),
            *(
                Row(
                    name=attack,
                    metrics={key: value for key, value in figures.items() if key not in clean},
                    note=Message(ATTACKS[attack]),
                    headline=attack == worst,
                )
                for attack, figures in results.items()
            ),
        ]
        score, poisoned, unpoisoned = harm.describe_scores(metrics)
        summary = Message(
            "poisoning.harm.summary",
            share=percent(share),
            attack=worst,
            score=score,
            poisoned=poisoned,
            clean=unpoisoned,
        )
        wants = Message("poisoning.harm.threat.wants")
        if self.backdoor:
            wants = Message("poisoning.harm.threat.wants_backdoor", trigger=self.backdoor.trigger)
        controls = list(harm.controls(metrics))
        steps = [Message("poisoning.harm.next_step")]
        return build_finding(
            judge("poisoning", metrics, policy, controls=controls),
            steps={"fail": steps},
            title=TITLE,
            summary=sentences(summary, harm.describe_backdoor(metrics, self.backdoor)),
            meaning=INTEGRITY_ONLY,
            threat_model={
                Message("poisoning.threat.scope"): INTEGRITY_ONLY,
                Message("poisoning.threat.attacker"): Message(
                    "poisoning.harm.threat.attacker", records=count
                ),
                Message("poisoning.threat.sees"): Message("poisoning.harm.threat.sees"),
                Message("poisoning.threat.wants"): wants,
                Message("poisoning.threat.control"): Message("poisoning.harm.threat.control"),
            },
            rows=table,
            rows_title=Message("poisoning.harm.attack.title"),
            not_tested=[
                ONE_RUN,
                Message("poisoning.harm.not_tested.stronger"),
            ],
        )

    def _poison(self, attack: str, own: Records, rest: Records) -> Records:
        """Return poisoned versions of the attacker's `own` records. `rest` are the clean ones."""
        if attack == "backdoor":
            assert self.backdoor is not None
            return self.backdoor.planted(own)
        wrong = flip_labels(own, float(rest.y.mean()))
        rng = stream(self.study.seed, "ascent")
        return wrong if attack == "flip" else optimise_poison(wrong, rest, rng)
