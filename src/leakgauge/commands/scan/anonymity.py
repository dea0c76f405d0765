"""The finding `anonymity`: k-anonymity, l-diversity and t-closeness, with their controls."""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from leakgauge.anonymity import column_names, measures
from leakgauge.anonymity.columns import MISSING_RULE, OrderedValues
from leakgauge.anonymity.grading import grade_column
from leakgauge.anonymity.measures import EquivalenceClasses, joint_codes
from leakgauge.commands.scan.graded_table import GradedTable
from leakgauge.commands.scan.settings import ScanSettings
from leakgauge.errors import listing, quote
from leakgauge.report.builder import build_finding, judge
from leakgauge.report.formatting import percent
from leakgauge.report.schema import Control, Finding, FindingTable, Row
from leakgauge.stats.arrays import Ints
from leakgauge.stats.estimate import Estimate

_ONE_TO_A_PERSON = (
    column_names.RECORD,
    column_names.NATIONAL_ID,
    column_names.EMAIL,
    column_names.PHONE,
    "keyed hash",
)


def _k_controls(survey: GradedTable, k: int) -> Iterator[Control]:
    groups = survey.groups
    control = partial(Control, code="quasi_left_out", title="Is every quasi-identifier counted?")
    known = [name for name in survey.graded("identifier") if name in survey.allow]
    counted = {*survey.quasi, *survey.sensitive, survey.person}
    if left := [name for name in (*known, *survey.graded("quasi")) if name not in counted]:
        yield control(
            outcome="noted",
            message=f"k leaves out {listing(left)}, which can also tell people apart.",
            remedy="Add to --quasi those that an outsider could know.",
        )
    else:
        yield control(outcome="holds", message="k covers every column that was graded as one.")
    yield _check_linked_rows(survey, k) if survey.person else _check_repeated_people(survey, k)

    # People are counted once anyway.
    if groups.k >= k and survey.person is None:
        control = partial(
            Control, code="k_rests_on_duplicates", title="Does k hold without repeats?"
        )
        without = EquivalenceClasses(groups.codes[survey.original]).k
        if without >= k:
            yield control(
                outcome="holds", message=f"With identical rows counted once, k is {without:,}."
            )
        else:
            yield control(
                outcome="raised" if survey.keyed else "noted",
                message=f"With identical rows counted once, k is {without:,}.",
                remedy="They have the same identifiers, so remove them, as --write does."
                if survey.keyed
                else "That matters if they are copies, and not people who look alike.",
            )


def _check_repeated_people(survey: GradedTable, k: int) -> Control:
    control = partial(Control, code="repeated_people", title="Is each row another person?")
    # A column that is dropped still says whose record it is.
    grades = {
        name: survey.grades.get(name) or grade_column(each) for name, each in survey.columns.items()
    }
    ids = [name for name, found in grades.items() if found.kind in _ONE_TO_A_PERSON]
    fewest = {}
    for name in ids:
        column = survey.columns[name]
        if grades[name].rows not in (None, column.counts.sum()):
            continue
        blank, same = (column.person_keys == "").to_numpy(), column.person_keys.factorize()[0]
        filled = same[survey.original & ~blank]
        if repeats := len(filled) - len(np.unique(filled)):
            people = joint_codes([same, blank * np.arange(1, len(blank) + 1)])
            fewest[name] = EquivalenceClasses(survey.groups.codes, people).k, repeats
    if fewest:
        name = min(fewest, key=lambda each: fewest[each])
        by_person, repeats = fewest[name]
        return control(
            outcome="raised" if by_person < k <= survey.groups.k else "noted",
            message=f"{repeats:,} rows repeat an earlier row's {quote(name)}. Counting each "
            f"once, k is {by_person:,}.",
            remedy=f"If it says whose record it is, pass --person {quote(name)}.",
        )
    if ids:
        return control(outcome="holds", message="No id recurs in rows that differ.")
    return control(outcome="not_tested", message="No column says whose record a row is.")


def _check_linked_rows(survey: GradedTable, k: int) -> Control:
    control = partial(Control, code="linked_rows", title="Do a person's rows together stay hidden?")
    history, length = survey.groups.histories()
    if rare := int(((np.bincount(history)[history] < k) & (length > 1)).sum()):
        return control(
            outcome="noted",
            message=f"{rare:,} people have rows in several groups, in a combination that fewer "
            f"than {k:,} share. Someone who knows how their values changed can narrow them down.",
            remedy="--write generalises a person's rows together.",
        )
    return control(outcome="holds", message="Nobody's rows span a rare combination of groups.")


_TITLE = "Singling out"
_SHOWN_OF_EACH_SIZE = 3


def anonymity_finding(survey: GradedTable, settings: ScanSettings) -> Finding:
    total, k = len(survey.table), settings.k
    duplicates = {"duplicates": Estimate.exact(total - survey.original.sum(), total)}
    if not survey.quasi:
        unknown = Estimate.missing("No quasi-identifier was named or found.")
        metrics = dict.fromkeys(("k", "unique_records", "records_below_k"), unknown) | duplicates
        return build_finding(
            judge("anonymity", metrics, settings.policy, unsettled=True),
            title=_TITLE,
            summary="No column was graded as a quasi-identifier, so k was not measured.",
            next_steps=["Name the columns that an outsider could know with --quasi a,b."],
        )

    groups = survey.groups
    unique, below = groups.below(2), groups.below(k)
    secrets = disclosure_rows(groups.codes, {n: survey.columns[n].scale for n in survey.sensitive})
    metrics = {
        "k": Estimate.exact(groups.k, total, note="Counts people." if survey.person else None),
        "unique_records": Estimate.exact(unique, total),
        "records_below_k": Estimate.exact(below, total, note=f"Fewer than {k:,}."),
        **worst_disclosure(secrets),
        **duplicates,
    }
    limits = settings.policy.judge("anonymity", metrics)
    unit = "people" if survey.person else "records"
    chosen = "" if survey.quasi_named else " (graded as quasi-identifiers; choose with --quasi)"
    steps = []
    if below and settings.options.copy is None:
        steps.append(f"`leakgauge scan --write clean.csv` gives a copy with k = {k:,}.")
    if any(lim.status != "pass" and lim.metric in ("l_diversity", "t_closeness") for lim in limits):
        steps.append("For l-diversity and t-closeness, name --sensitive and try a larger --k.")
    table = FindingTable(
        id="sensitive",
        title="What a group gives away",
        note="l is the fewest distinct values in a group: at 1, finding someone's group reveals "
        "their value. t is the furthest that a group's values lie from the table's, from 0 to 1.",
        rows=secrets,
    )
    return build_finding(
        judge("anonymity", metrics, limits, controls=list(_k_controls(survey, k))),
        title=_TITLE,
        summary=f"k = {groups.k:,} on {listing(survey.quasi, most=12)}{chosen}.",
        meaning=f"Someone who knows these can single out {unique:,} of {total:,} records "
        f"({percent(unique / total)}), and {below:,} are in groups of fewer than {k:,} {unit}."
        if below or unique
        else f"Someone who knows these is left with at least {groups.k:,} {unit} to choose from.",
        next_steps=steps,
        protected_unit="person" if survey.person else "record",
        threat_model={
            "attacker": "Anyone who gets the table.",
            "knows": f"That a person is in it, and their {listing(survey.quasi, most=60)}.",
            "wants": "To find that person's row, or their sensitive values.",
            "unit": f"A person, by {quote(survey.person)}." if survey.person else "A record.",
            "missing values": MISSING_RULE,
        },
        rows=_combination_rows(survey),
        rows_title="Combinations that single out most",
        tables=[table] if secrets else [],
        not_tested=[
            "An attacker who knows other columns. Exact amounts and counts can be unique too.",
            "What a model trained on the table reveals: audit the model for that.",
        ],
    )


def disclosure_rows(groups: Ints, sensitive: Mapping[str, OrderedValues]) -> list[Row]:
    """A row for each sensitive column that has a value."""
    rows, total = [], len(groups)
    for name, scale in sensitive.items():
        values = measures.l_diversity(groups, scale)
        if values.any():
            figures = {
                "l_diversity": values[values > 0].min(),
                "t_closeness": measures.t_closeness(groups, scale),
                "records_disclosed": (values[groups] == 1).sum(),
            }
            metrics = {key: Estimate.exact(figure, total) for key, figure in figures.items()}
            rows.append(Row(name=name, metrics=metrics))
    return rows


def worst_disclosure(rows: list[Row]) -> dict[str, Estimate]:
    unknown = Estimate.missing("Name a column that has values with --sensitive.")
    return {
        key: pick((row.metrics[key] for row in rows), key=lambda e: e.value or 0, default=unknown)
        for key, pick in (("l_diversity", min), ("t_closeness", max))
    }


def _combination_rows(survey: GradedTable) -> list[Row]:
    everything, total = tuple(survey.quasi), len(survey.table)
    codes = {name: survey.columns[name].scale.codes for name in everything}
    found = measures.count_singled_out(codes, survey.groups)
    ranked = sorted((key for key in found if found[key]), key=lambda key: -found[key])
    shown = [everything]
    for size in range(min(measures.LARGEST_COMBINATION, len(everything) - 1), 0, -1):
        shown += [key for key in ranked if len(key) == size][:_SHOWN_OF_EACH_SIZE]
    found[everything] = survey.groups.below(2)
    return [
        Row(
            name=" + ".join(key) if len(key) <= 12 else f"All {len(key):,} quasi-identifiers",
            metrics={
                "unique_records": Estimate.exact(found[key], total),
                "unique_share": Estimate.exact(found[key] / total, total),
            },
            headline=key == everything,
        )
        for key in sorted(shown, key=lambda key: -found[key])
    ]
