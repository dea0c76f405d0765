"""The finding `anonymity`: k-anonymity, l-diversity and t-closeness, with their controls."""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from leakgauge.anonymity import column_names, measures
from leakgauge.anonymity.columns import OrderedValues
from leakgauge.anonymity.grading import KEYED_HASH, grade_column
from leakgauge.anonymity.measures import EquivalenceClasses, joint_codes
from leakgauge.commands.scan.graded_table import GradedTable
from leakgauge.commands.scan.settings import ScanSettings
from leakgauge.errors import listing, quote
from leakgauge.messages import Message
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
    KEYED_HASH,
)


def _k_controls(scanned: GradedTable, k: int) -> Iterator[Control]:
    groups = scanned.groups
    control = partial(Control, code="quasi_left_out", title=Message("scan.control.quasi.title"))
    known = [name for name in scanned.graded("identifier") if name in scanned.allow]
    counted = {*scanned.quasi, *scanned.sensitive, scanned.person}
    if left := [name for name in (*known, *scanned.graded("quasi")) if name not in counted]:
        yield control(
            outcome="noted",
            message=Message("scan.control.quasi.noted", columns=listing(left)),
            remedy=Message("scan.control.quasi.remedy"),
        )
    else:
        yield control(outcome="holds", message=Message("scan.control.quasi.holds"))
    yield _check_linked_rows(scanned, k) if scanned.person else _check_repeated_people(scanned, k)

    # People are counted once anyway.
    if groups.k >= k and scanned.person is None:
        control = partial(
            Control, code="k_rests_on_duplicates", title=Message("scan.control.duplicates.title")
        )
        without = EquivalenceClasses(groups.codes[scanned.original]).k
        if without >= k:
            yield control(
                outcome="holds", message=Message("scan.control.duplicates.message", k=without)
            )
        else:
            yield control(
                outcome="raised" if scanned.has_person_id else "noted",
                message=Message("scan.control.duplicates.message", k=without),
                remedy=Message("scan.control.duplicates.remedy_same_ids")
                if scanned.has_person_id
                else Message("scan.control.duplicates.remedy_no_ids"),
            )


def _check_repeated_people(scanned: GradedTable, k: int) -> Control:
    control = partial(Control, code="repeated_people", title=Message("scan.control.people.title"))
    # A column that is dropped still says whose record it is.
    grades = {
        name: scanned.grades.get(name) or grade_column(each)
        for name, each in scanned.columns.items()
    }
    ids = [name for name, found in grades.items() if found.kind in _ONE_TO_A_PERSON]
    fewest = {}
    for name in ids:
        column = scanned.columns[name]
        if grades[name].rows not in (None, column.counts.sum()):
            continue
        blank, same = (column.person_keys == "").to_numpy(), column.person_keys.factorize()[0]
        filled = same[scanned.original & ~blank]
        if repeats := len(filled) - len(np.unique(filled)):
            people = joint_codes([same, blank * np.arange(1, len(blank) + 1)])
            fewest[name] = EquivalenceClasses(scanned.groups.codes, people).k, repeats
    if fewest:
        name = min(fewest, key=lambda each: fewest[each])
        by_person, repeats = fewest[name]
        return control(
            outcome="raised" if by_person < k <= scanned.groups.k else "noted",
            message=Message(
                "scan.control.people.repeated", rows=repeats, column=quote(name), k=by_person
            ),
            remedy=Message("scan.control.people.remedy", column=quote(name)),
        )
    if ids:
        return control(outcome="holds", message=Message("scan.control.people.holds"))
    return control(outcome="not_tested", message=Message("scan.control.people.not_tested"))


def _check_linked_rows(scanned: GradedTable, k: int) -> Control:
    control = partial(Control, code="linked_rows", title=Message("scan.control.linked_rows.title"))
    history, length = scanned.groups.histories()
    if rare := int(((np.bincount(history)[history] < k) & (length > 1)).sum()):
        return control(
            outcome="noted",
            message=Message("scan.control.linked_rows.noted", people=rare, k=k),
            remedy=Message("scan.control.linked_rows.remedy"),
        )
    return control(outcome="holds", message=Message("scan.control.linked_rows.holds"))


_TITLE = Message("scan.anonymity.title")
_SHOWN_OF_EACH_SIZE = 3


def anonymity_finding(scanned: GradedTable, settings: ScanSettings) -> Finding:
    """Measure k-anonymity, l-diversity and t-closeness on the quasi-identifiers, and judge them."""
    total, k = len(scanned.table), settings.k
    duplicates = {"duplicates": Estimate.exact(total - scanned.original.sum(), total)}
    if not scanned.quasi:
        unknown = Estimate.missing(Message("scan.anonymity.note.no_quasi"))
        metrics = dict.fromkeys(("k", "unique_records", "records_below_k"), unknown) | duplicates
        return build_finding(
            judge("anonymity", metrics, settings.policy, unsettled=True),
            title=_TITLE,
            summary=Message("scan.anonymity.summary_unmeasured"),
            next_steps=[Message("scan.anonymity.next_step.name_quasi")],
        )

    groups = scanned.groups
    unique, below = groups.below(2), groups.below(k)
    secrets = disclosure_rows(
        groups.codes, {n: scanned.columns[n].scale for n in scanned.sensitive}
    )
    metrics = {
        "k": Estimate.exact(
            groups.k,
            total,
            note=Message("scan.anonymity.note.counts_people") if scanned.person else None,
        ),
        "unique_records": Estimate.exact(unique, total),
        "records_below_k": Estimate.exact(
            below, total, note=Message("scan.anonymity.note.below_k", k=k)
        ),
        **worst_disclosure(secrets),
        **duplicates,
    }
    limits = settings.policy.judge("anonymity", metrics)
    steps: list[str] = []
    if below and settings.options.copy is None:
        steps.append(Message("scan.anonymity.next_step.write", k=k))
    if any(lim.status != "pass" and lim.metric in ("l_diversity", "t_closeness") for lim in limits):
        steps.append(Message("scan.anonymity.next_step.sensitive"))
    table = FindingTable(
        id="sensitive",
        title=Message("scan.anonymity.sensitive.title"),
        note=Message("scan.anonymity.sensitive.note"),
        rows=secrets,
    )
    return build_finding(
        judge("anonymity", metrics, limits, controls=list(_k_controls(scanned, k))),
        title=_TITLE,
        summary=Message(
            "scan.anonymity.summary" if scanned.quasi_named else "scan.anonymity.summary_graded",
            k=groups.k,
            columns=listing(scanned.quasi, most=12),
        ),
        meaning=_meaning(scanned, k),
        next_steps=steps,
        protected_unit="person" if scanned.person else "record",
        threat_model={
            Message("scan.threat_label.attacker"): Message("scan.anonymity.threat.attacker"),
            Message("scan.threat_label.knows"): Message(
                "scan.anonymity.threat.knows", columns=listing(scanned.quasi, most=60)
            ),
            Message("scan.threat_label.wants"): Message("scan.anonymity.threat.wants"),
            Message("scan.threat_label.unit"): Message(
                "scan.anonymity.threat.unit_person", column=quote(scanned.person)
            )
            if scanned.person
            else Message("scan.anonymity.threat.unit_record"),
            Message("scan.threat_label.missing_values"): Message(
                "scan.anonymity.threat.missing_values"
            ),
        },
        rows=_combination_rows(scanned),
        rows_title=Message("scan.anonymity.rows_title"),
        tables=[table] if secrets else [],
        not_tested=[
            Message("scan.anonymity.not_tested.other_columns"),
            Message("scan.anonymity.not_tested.model"),
        ],
    )


def _meaning(scanned: GradedTable, k: int) -> Message:
    groups, total, people = scanned.groups, len(scanned.table), bool(scanned.person)
    unique, below = groups.below(2), groups.below(k)
    if not (unique or below):
        return Message(
            "scan.anonymity.hidden_people" if people else "scan.anonymity.hidden_records",
            k=groups.k,
        )
    return Message(
        "scan.anonymity.exposed_people" if people else "scan.anonymity.exposed_records",
        unique=unique,
        total=total,
        share=percent(unique / total),
        below=below,
        k=k,
    )


def disclosure_rows(groups: Ints, sensitive: Mapping[str, OrderedValues]) -> list[Row]:
    """Return a row with l-diversity and t-closeness for each sensitive column that has a value."""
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
    """Return the lowest l-diversity and the highest t-closeness among `rows`."""
    unknown = Estimate.missing(Message("scan.anonymity.note.no_sensitive"))
    return {
        key: pick((row.metrics[key] for row in rows), key=lambda e: e.value or 0, default=unknown)
        for key, pick in (("l_diversity", min), ("t_closeness", max))
    }


def _combination_rows(scanned: GradedTable) -> list[Row]:
    everything, total = tuple(scanned.quasi), len(scanned.table)
    codes = {name: scanned.columns[name].scale.codes for name in everything}
    found = measures.count_singled_out(codes, scanned.groups)
    ranked = sorted((key for key in found if found[key]), key=lambda key: -found[key])
    shown = [everything]
    for size in range(min(measures.LARGEST_COMBINATION, len(everything) - 1), 0, -1):
        shown += [key for key in ranked if len(key) == size][:_SHOWN_OF_EACH_SIZE]
    found[everything] = scanned.groups.below(2)
    return [
        Row(
            name=" + ".join(key)
            if len(key) <= 12
            else Message("scan.anonymity.all_columns", columns=len(key)),
            metrics={
                "unique_records": Estimate.exact(found[key], total),
                "unique_share": Estimate.exact(found[key] / total, total),
            },
            headline=key == everything,
        )
        for key in sorted(shown, key=lambda key: -found[key])
    ]
