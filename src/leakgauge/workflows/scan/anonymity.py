"""The finding `anonymity`: who can be singled out by what outsiders know?"""

from collections.abc import Mapping

from leakgauge.core.arrays import Ints
from leakgauge.core.errors import listing, quote
from leakgauge.core.estimate import Estimate
from leakgauge.core.findings import Finding, Row, Table
from leakgauge.core.judging import judged
from leakgauge.core.words import percent
from leakgauge.privacy.tables import measures
from leakgauge.privacy.tables.columns import MISSING_RULE, Scale
from leakgauge.workflows.scan.controls import on_k
from leakgauge.workflows.scan.settings import Settings
from leakgauge.workflows.scan.survey import Survey

_TITLE = "Singling out"
_SHOWN_OF_EACH_SIZE = 3


def anonymity(survey: Survey, settings: Settings) -> Finding:
    total, k = len(survey.table), settings.k
    duplicates = {"duplicates": Estimate.exact(total - survey.original.sum(), total)}
    if not survey.quasi:
        unknown = Estimate.missing("No quasi-identifier was named or found.")
        metrics = dict.fromkeys(("k", "unique_records", "records_below_k"), unknown) | duplicates
        unmeasured = Finding(
            status="inconclusive",
            title=_TITLE,
            summary="No column was graded as a quasi-identifier, so k was not measured.",
            next_steps=["Name the columns that an outsider could know with --quasi a,b."],
            metrics=metrics,
        )
        return judged("anonymity", unmeasured, settings.policy)

    groups = survey.groups
    unique, below = groups.below(2), groups.below(k)
    secrets = disclosure(groups.codes, {n: survey.columns[n].scale for n in survey.sensitive})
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
    if below and settings.write is None:
        steps.append(f"`leakgauge scan --write clean.csv` gives a copy with k = {k:,}.")
    if any(lim.status != "pass" and lim.metric in ("l_diversity", "t_closeness") for lim in limits):
        steps.append("For l-diversity and t-closeness, name --sensitive and try a larger --k.")
    table = Table(
        id="sensitive",
        title="What a group gives away",
        note="l is the fewest distinct values in a group: at 1, finding someone's group reveals "
        "their value. t is the furthest that a group's values lie from the table's, from 0 to 1.",
        rows=secrets,
    )
    finding = Finding(
        status="measured",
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
        metrics=metrics,
        rows=_combinations(survey),
        rows_title="Combinations that single out most",
        tables=[table] if secrets else [],
        controls=list(on_k(survey, k)),
        not_tested=[
            "An attacker who knows other columns. Exact amounts and counts can be unique too.",
            "What a model trained on the table reveals: audit the model for that.",
        ],
    )
    return judged("anonymity", finding, limits)


def disclosure(groups: Ints, sensitive: Mapping[str, Scale]) -> list[Row]:
    """A row for each sensitive column that has a value."""
    rows, total = [], len(groups)
    for name, scale in sensitive.items():
        values = measures.diversity(groups, scale)
        if values.any():
            figures = {
                "l_diversity": values[values > 0].min(),
                "t_closeness": measures.closeness(groups, scale),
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


def _combinations(survey: Survey) -> list[Row]:
    everything, total = tuple(survey.quasi), len(survey.table)
    codes = {name: survey.columns[name].scale.codes for name in everything}
    found = measures.singling_out(codes, survey.groups)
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
