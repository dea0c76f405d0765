"""Checks on whether k says what it seems to."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from leakgauge.core.errors import listing, quote
from leakgauge.core.findings import Control
from leakgauge.privacy.tables import names
from leakgauge.privacy.tables.grading import grade
from leakgauge.privacy.tables.measures import Groups, combine
from leakgauge.workflows.scan.survey import Survey

_ONE_TO_A_PERSON = (names.RECORD, names.NATIONAL_ID, names.EMAIL, names.PHONE, "keyed hash")


def on_k(survey: Survey, k: int) -> Iterator[Control]:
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
    yield _linked(survey, k) if survey.person else _repeated_people(survey, k)

    # People are counted once anyway.
    if groups.k >= k and survey.person is None:
        control = partial(
            Control, code="k_rests_on_duplicates", title="Does k hold without repeats?"
        )
        without = Groups(groups.codes[survey.original]).k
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


def _repeated_people(survey: Survey, k: int) -> Control:
    control = partial(Control, code="repeated_people", title="Is each row another person?")
    # A column that is dropped still says whose record it is.
    grades = {name: survey.grades.get(name) or grade(each) for name, each in survey.columns.items()}
    ids = [name for name, found in grades.items() if found.kind in _ONE_TO_A_PERSON]
    fewest = {}
    for name in ids:
        column = survey.columns[name]
        if grades[name].rows not in (None, column.counts.sum()):
            continue
        blank, same = (column.person_keys == "").to_numpy(), column.person_keys.factorize()[0]
        filled = same[survey.original & ~blank]
        if repeats := len(filled) - len(np.unique(filled)):
            people = combine([same, blank * np.arange(1, len(blank) + 1)])
            fewest[name] = Groups(survey.groups.codes, people).k, repeats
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


def _linked(survey: Survey, k: int) -> Control:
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
