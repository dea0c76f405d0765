"""`poisoning` from the records to its two findings, `sources` and `poisoning`."""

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
    SourceSearch,
    unexpected_excess,
    unexpected_rate,
)
from leakgauge.commands.shared import provenance
from leakgauge.commands.shared.poisoning import (
    APART,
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
        damage = Damage(study=study, attacks=attacks, share=options.share, backdoor=backdoor)
        findings["poisoning"] = damage.finding(policy)
    else:
        findings["poisoning"] = skipped_poisoning("With --attack none", policy)
    tables = (
        {RECORDS_FILE: _records_table(data, member, sources, search)}
        if options.include_records
        else {}
    )
    report = ReportData.of(
        f"Integrity of {model.name} against bad training data",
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


_CAUSES = "Unexpected labels can be poison, mistakes, or a population that really differs."
_RANDOM = "Bad records fall evenly into random parts, so no part stands out. Give --source."
_NO_PERSON = (
    "Each record counts as independent. If some are copies, or about one person, give --person: "
    "otherwise one unusual person can make a sound source a suspect."
)


def sources_finding(
    study: PoisoningExperiment, sources: DataSources, search: SourceSearch, policy: Policy
) -> Finding:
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
            note="suspect" if each.suspect else "" if each.detectable else "cannot be judged",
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
        "detectable_share": Estimate.exact(least, note="For the source that is hardest to judge.")
        if sources.column and not blind
        else Estimate.missing("Some source cannot be judged." if sources.column else _RANDOM),
        "unexpected_rate": unexpected_rate(search.unexpected, training),
        "unexpected_excess": unexpected_excess(search.unexpected, training, search.steering),
    }
    summary = (
        f"{described(metrics['unexpected_rate'])} of all training labels are unexpected, where "
        f"labels like the holdout's give about {setting(EXPECTED)}."
    )
    if suspects:
        summary = f"Suspect among the {len(ranked):,} sources: {listing(suspects)}. {summary}"
        study.progress(ProgressStep("Training without the suspects"))
        models = study.fit(training.take(kept)), study.clean
        without, before = (finite_outputs(model, search.scoring) for model in models)
        metrics[f"{name}_gain"] = score_gain(without, before, search.scoring)
    elif sources.column:
        unseen = f", but {len(blind):,} cannot be judged" if blind else ""
        summary = f"None of the {len(ranked):,} sources stands out{unseen}. {summary}"
    if sources.column and not blind:
        summary += f" Flips in under about {setting(least)} of a source's labels could be missed."
    rest = unexpected_excess(search.unexpected[kept], training.take(kept), search.steering)
    controls = list(_controls(blind, rest))
    return build_finding(
        judge("sources", metrics, policy, controls=controls),
        title="Suspect sources (integrity, not privacy)",
        summary=summary,
        meaning=f"{_CAUSES} {APART}"
        if sources.column
        else f"{_RANDOM} --include-records lists the single records. {APART}",
        next_steps=["Check the suspects' records by hand before you remove them."] * bool(suspects),
        threat_model={
            "scope": APART,
            "attacker": "At most half of the sources, with labels that do not fit their features.",
            "trusted": "The holdout. One half sets what is expected, and the other scores models.",
        },
        rows=rows,
        rows_title="Sources, most suspect first" if sources.column else "Random parts",
        rows_note="A label is unexpected if models of the other subsets believe it less than nine "
        "in ten of the holdout's labels of that class. The order is by the interval's lower end.",
        not_tested=[
            "Poison whose labels are right, poison in less of a source than its detectable share, "
            "and an error that most sources and the holdout share.",
            *([] if training.person is not None else [_NO_PERSON]),
        ],
    )


def _controls(blind: list[str], rest: Estimate) -> Iterator[Control]:
    control = partial(Control, code="weak_search", title="Would flipped labels be found?")
    if blind:
        yield control(
            outcome="raised",
            message=f"{listing(blind)} would not stand out even with every label flipped.",
            remedy="Use a larger holdout, larger sources, or a model that predicts better.",
        )
    else:
        yield control(outcome="holds", message="With its labels flipped, each would be a suspect.")
    control = partial(Control, code="labels_differ", title="Is the rest like the holdout?")
    message = f"Suspects aside, unexpected labels are {described(rest)} beyond the holdout's share."
    if rest.above(MARGIN / 2):
        remedy = "Bad labels may be spread widely, or the holdout comes from another population."
        yield control(outcome="raised", message=message, remedy=remedy)
    else:
        yield control(outcome="holds", message=message)


ATTACKS = {
    "flip": "Wrong labels",
    "backdoor": "A trigger, labelled as the target",
    "gradient": "Wrong labels, with features optimised against a linear model",
}


@dataclass(frozen=True, kw_only=True)
class Damage:
    """Each attack replaces the same random `share` of the training records."""

    study: PoisoningExperiment
    attacks: Sequence[str]
    share: float
    backdoor: Backdoor | None

    def finding(self, policy: Policy) -> Finding:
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
            results[attack] = harm.of(model, self.backdoor if attack == "backdoor" else None)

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
                note="The records as given",
            ),
            *(
                Row(
                    name=attack,
                    metrics={key: value for key, value in figures.items() if key not in clean},
                    note=ATTACKS[attack],
                    headline=attack == worst,
                )
                for attack, figures in results.items()
            ),
        ]
        controls = list(harm.controls(metrics))
        steps = ["Limit the share of records that any one supplier can give."]
        return build_finding(
            judge("poisoning", metrics, policy, controls=controls),
            steps={"fail": steps},
            title=TITLE,
            summary=f"With {percent(share)} of the training records poisoned by the most harmful "
            f"attack ({worst}), {harm.sentences(metrics, self.backdoor)}",
            meaning=APART,
            threat_model={
                "scope": APART,
                "attacker": f"A supplier of {count:,} training records.",
                "sees": "A sample of the other training records, and never the holdout.",
                "wants": "A worse model"
                + (
                    f", or its own answer for any input with {b.trigger}."
                    if (b := self.backdoor)
                    else "."
                ),
                "control": "The same model and seed on the records as given, which count as clean.",
            },
            rows=table,
            rows_title="Attacks",
            not_tested=[
                ONE_RUN,
                "Poison made for this very model, unless it is linear, and poison whose labels are "
                "right. Either can do more harm.",
            ],
        )

    def _poison(self, attack: str, own: Records, rest: Records) -> Records:
        if attack == "backdoor":
            assert self.backdoor is not None
            return self.backdoor.planted(own)
        wrong = flip_labels(own, float(rest.y.mean()))
        rng = stream(self.study.seed, "ascent")
        return wrong if attack == "flip" else optimise_poison(wrong, rest, rng)
