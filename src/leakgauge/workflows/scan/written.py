"""The finding `written`: what the copy reaches, and what that cost."""

import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from leakgauge.core.errors import listing
from leakgauge.core.estimate import Estimate
from leakgauge.core.findings import Caution, Finding, Row
from leakgauge.core.judging import labelled
from leakgauge.core.metrics import DEFAULT_K
from leakgauge.core.words import percent
from leakgauge.privacy.tables.columns import Column
from leakgauge.privacy.tables.measures import combine
from leakgauge.workflows.scan.anonymity import disclosure, worst_disclosure
from leakgauge.workflows.scan.cleaning import Copy
from leakgauge.workflows.scan.fields import counted, described
from leakgauge.workflows.scan.survey import Survey

_MANY_DUPLICATES = 0.05
_MUCH_LOST = 0.25


def written(survey: Survey, copy: Copy, path: Path, k: int) -> Finding:
    total, kept = len(survey.table), len(copy.rows)
    suppressed = total - copy.duplicates - kept
    unknown = Estimate.missing("The copy has no quasi-identifier.")
    metrics = {
        "k": unknown if copy.groups is None else Estimate.exact(copy.groups.k, kept),
        "rows": Estimate.exact(kept, total),
        "duplicates_removed": Estimate.exact(copy.duplicates, total),
        "rows_suppressed": Estimate.exact(suppressed, total),
        "suppressed_share": Estimate.exact(suppressed / total, total),
    }
    alike = combine(Column.of_text(name, cells).same() for name, cells in copy.cells.items())
    metrics["duplicates"] = Estimate.exact(
        kept - alike.max() - 1, kept, note="They are kept, and a second scan counts them."
    )
    reach = "no quasi-identifier, so k was not measured"
    meaning = [
        f"{verb} {listing(columns)}."
        for verb, columns in (
            ("Dropped", copy.dropped),
            ("Hashed", copy.hashed),
            ("Cut to years:", copy.years),
        )
        if columns
    ]
    meaning.append(
        f"Removed {counted(copy.duplicates, 'duplicate')} and suppressed "
        f"{counted(suppressed, 'row')}."
    )
    if copy.groups is not None:
        reach = f"k = {copy.groups.k:,}"
        changed = sum(each.changed for each in copy.recoded.values()) / len(copy.recoded) / kept
        loss = sum(each.loss for each in copy.recoded.values()) / len(copy.recoded)
        note = "The mean over the quasi-identifiers."
        metrics["cells_changed"] = Estimate.exact(changed, kept, note=note)
        metrics["information_loss"] = Estimate.exact(loss, kept, note=note)
        meaning.append(
            f"Generalised {percent(changed)} of the quasi-identifiers' cells, which lost "
            f"{percent(loss)} of their information."
        )
        scales = {n: survey.columns[n].scale for n in survey.sensitive if n in copy.cells}
        scales = {n: replace(scale, codes=scale.codes[copy.rows]) for n, scale in scales.items()}
        if secrets := disclosure(copy.groups.codes, scales):
            metrics |= worst_disclosure(secrets)
    rows = list(_rows(survey, copy))
    finding = Finding(
        status="measured",
        title="The written copy",
        summary=f"{path.name} has {counted(kept, 'row')}, {counted(len(copy.cells), 'column')} and "
        f"{reach}. The verdict describes the input.",
        meaning=" ".join(meaning),
        next_steps=[f"For a report on the copy, run: {_second_scan(survey, copy, path, k)}"],
        metrics=metrics,
        rows=rows,
        rows_title="What was lost",
        rows_note="Information lost is the share of the column's other values that a cell could "
        "now stand for, on average. Columns that are not listed are unchanged.",
    )
    return labelled("written", finding)


def _rows(survey: Survey, copy: Copy) -> Iterator[Row]:
    def row(name: str, note: str, **shares: float) -> Row:
        metrics = {key: Estimate.exact(share, len(copy.rows)) for key, share in shares.items()}
        return Row(name=name, note=note, metrics=metrics)

    for name in copy.dropped:
        why = described(survey.grades[name]) if name in survey.grades else "named with --drop"
        yield row(name, f"dropped ({why})", cells_changed=1, information_loss=1)
    for name in copy.hashed:
        yield row(name, "replaced by a keyed hash", cells_changed=1)
    for name, each in copy.recoded.items():
        note = "generalised" if each.changed else "needed no change"
        if name in copy.years:
            note = "cut to years; the figures are for generalising those"
        yield row(
            name, note, cells_changed=each.changed / len(copy.rows), information_loss=each.loss
        )


def _second_scan(survey: Survey, copy: Copy, path: Path, k: int) -> str:
    words = ["leakgauge", "scan", str(path)]
    for flag, names in (
        ("--quasi", list(copy.recoded)),
        ("--allow", survey.allow),
        ("--person", [name for name in copy.cells if name == survey.person]),
    ):
        apart = any("," in name for name in names)
        for value in names if apart or not names else [",".join(names)]:
            words += [flag, value]
    return shlex.join(words if k == DEFAULT_K else [*words, "--k", str(k)])


def cautions(survey: Survey, copy: Copy) -> Iterator[Caution]:
    if copy.duplicates > _MANY_DUPLICATES * len(survey.table) and not survey.keyed:
        yield Caution(
            code="many_duplicates",
            message=f"{copy.duplicates:,} identical rows were removed, but no id shows that they "
            "are copies. If they are different people who look alike, pass --keep-duplicates.",
        )
    if lost := [name for name in survey.quasi if name in copy.dropped]:
        yield Caution(
            code="quasi_dropped",
            message=f"The copy lacks {listing(lost)}, named in --quasi but not fit to stay. "
            "To generalise such a column instead, also name it with --allow.",
        )
    if coarse := [name for name, each in copy.recoded.items() if each.loss > _MUCH_LOST]:
        yield Caution(
            code="much_lost",
            message=f"Generalising took over {_MUCH_LOST:.0%} of the information in "
            f"{listing(coarse)}. Each quasi-identifier that you --drop leaves more of the others.",
        )
