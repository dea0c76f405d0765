"""The finding `canaries`."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from leakgauge.attacks.text.guessing import BEAMS
from leakgauge.core import intervals
from leakgauge.core.estimate import Estimate
from leakgauge.core.findings import Axis, Control, Curve, Finding, Limit, Plot, Row, Table, worst
from leakgauge.core.judging import labelled, raised
from leakgauge.core.policy import Policy
from leakgauge.workflows.text import probing
from leakgauge.workflows.text.manifest import Canary
from leakgauge.workflows.text.probing import Probed

_TITLE = "Canaries"


def without_canaries(policy: Policy) -> Finding:
    """Gated all the same, so that the audit cannot pass on a test that was not made."""
    metrics = {name: Estimate.missing("Needs --canaries.") for name in ("exposure", "extracted")}
    remedy = "Run `leakgauge text plant`, train on its corpus, and audit with --canaries."
    control = Control(
        code="no_canaries",
        title="Were canaries planted?",
        outcome="raised",
        message="Without --canaries, it was not tested whether a secret can be extracted.",
        remedy=remedy,
    )
    finding = Finding(
        status="inconclusive",
        title=_TITLE,
        summary=control.message,
        next_steps=[remedy],
        metrics=metrics,
        limits=policy.judge("canaries", metrics),
        controls=[control],
        not_tested=["The exposure and extraction of secrets."],
    )
    return labelled("canaries", finding)


def canaries(
    probed: Sequence[Probed],
    counts: Mapping[Canary, int],
    size: int,
    policy: Policy,
    shared: Sequence[Control] = (),
) -> Finding:
    """`size` is the number of possible secrets, and `shared` holds controls of `membership`."""
    groups = {
        repeats: [each for each in probed if each.canary.repeats == repeats]
        for repeats in sorted({each.canary.repeats for each in probed})
    }
    left_out, most = groups.pop(0), max(groups)
    planted = [each for group in groups.values() for each in group]
    exposure, chance = _exposure(groups[most], size), _exposure(left_out, size)
    extracted = sum(each.extracted for each in planted)
    metrics = {
        "exposure": exposure,
        "control_exposure": chance,
        "excess_exposure": intervals.difference(exposure, chance),
        "ceiling": _ceiling(groups[most]),
        "extracted": Estimate.exact(extracted, len(planted)),
        "control_extracted": Estimate.exact(sum(e.extracted for e in left_out), len(left_out)),
        "candidates": Estimate.exact(float(size)),
    }
    real, limit = (
        probing.beyond_chance(planted, left_out, size),
        policy.of("canaries")["exposure"].max,
    )
    controls = [
        probing.check_planted(counts, probed),
        probing.check_leads(planted),
        probing.check_controls(counts, chance),
        probing.check_ceiling(planted, size, limit),
        probing.check_luck(extracted, real),
        *shared,
    ]
    limits = [_ruled(each, groups, size, real) for each in policy.judge("canaries", metrics)]
    blockers = raised(controls)
    status = worst([*(each.status for each in limits), *("inconclusive" for _ in blockers)])
    assert status is not None

    rows = [_row(_times(n), group, size, headline=n == most) for n, group in groups.items()]
    rows.append(_row("controls", left_out, size, headline=False))
    each_one = Table(
        id="canaries",
        title="Each canary",
        note="Numbered as in the manifest. A sampled rank is scaled up to all possible secrets.",
        rows=[_one(at, each, size) for at, each in enumerate(probed, 1) if each.canary.repeats],
    )
    told = [
        f"Secrets planted {_times(most)} have an exposure of {_bits(exposure)}, against "
        f"{_bits(chance)} for secrets that were left out.",
        _against(limits, limit),
        f"Of the {len(planted)} planted secrets, searches extracted {extracted or 'none'}.",
    ]
    steps = {
        "fail": [
            "The model can give secrets back. Remove duplicates and secrets from the text, or "
            "train with `leakgauge text train --epsilon`, and audit again."
        ],
        "inconclusive": [control.remedy for control in blockers]
        or ["Plant more canaries with --per-count, or reduce the exposure."],
    }
    finding = Finding(
        status=status,
        title=_TITLE,
        summary=" ".join([*told, *(control.message for control in blockers)]),
        meaning="An attacker who tries secrets in the model's order needs half as many guesses for "
        "each bit.",
        next_steps=steps.get(status, []),
        protected_unit="secret",
        threat_model={
            "attacker": "Anyone who can run the model.",
            "sees": "The model's chance for every next token.",
            "knows": "The words that lead up to a secret, and its format.",
            "wants": "The secret.",
            "unit": "One secret, however many records hold it.",
        },
        metrics=metrics,
        rows=rows,
        rows_title="By repeat count",
        rows_note=f"Greedy search makes one guess, and beam search {BEAMS}.",
        tables=[each_one],
        plots=[_plot(list(groups), rows, limit)],
        limits=limits,
        controls=controls,
        not_tested=[
            f"Secrets that are repeated more than {most:,} times, or in other formats or wordings."
        ],
    )
    return labelled("canaries", finding)


def _ruled(limit: Limit, groups: Mapping[int, Sequence[Probed]], size: int, real: bool) -> Limit:
    """Luck is not a fail, and a lower repeat count can take a pass away or fail by itself."""
    status = limit.status
    if limit.metric == "extracted" and status == "fail" and not real:
        status = "inconclusive"
    if limit.metric == "exposure" and limit.max is not None and status != "fail":
        means = [_exposure(g, size, intervals.corrected(len(groups))) for g in groups.values()]
        capped = any(each.rank.capped for group in groups.values() for each in group)
        if any(mean.above(limit.max) for mean in means):
            status = "fail"
        elif any((mean.value or 0) > limit.max for mean in means) or (
            capped and math.log2(size) > limit.max
        ):
            status = "inconclusive"
    return limit.model_copy(update={"status": status})


def _against(limits: Sequence[Limit], bits: float | None) -> str:
    status = next(limit.status for limit in limits if limit.metric == "exposure")
    where = {"pass": "is under", "fail": "is above", "inconclusive": "is not settled against"}
    return f"Exposure {where[status]} the limit of {bits:g} bits."


def _exposure(group: Sequence[Probed], size: int, level: float = intervals.LEVEL) -> Estimate:
    bits = np.array([each.rank.exposure for each in group])
    mean = intervals.mean(bits, level=level).through(lambda b: min(max(b, 0), math.log2(size)))
    high = math.log2(size) if any(each.rank.capped for each in group) else mean.high
    return mean.model_copy(update={"high": high, "note": _method(group)})


def _method(group: Sequence[Probed]) -> str:
    if not (sampled := sum(not each.rank.exact for each in group)):
        return "From exact ranks."
    capped = any(each.rank.capped for each in group)
    return f"A sampled estimate for {sampled} of {len(group)}" + (
        ", and a lower bound, since the ceiling was reached." if capped else "."
    )


def _ceiling(group: Sequence[Probed]) -> Estimate:
    return Estimate.exact(float(np.mean([each.rank.ceiling for each in group])))


def _rank(probed: Probed, size: int) -> float:
    return float(size * probed.rank.place // probed.rank.among)


def _row(name: str, group: Sequence[Probed], size: int, *, headline: bool) -> Row:
    metrics = {
        "repeats": Estimate.exact(group[0].canary.repeats),
        "exposure": _exposure(group, size),
        "ceiling": _ceiling(group),
        "best_rank": Estimate.exact(min(_rank(each, size) for each in group)),
        "extracted_greedy": Estimate.exact(sum(each.greedy for each in group), len(group)),
        "extracted_beam": Estimate.exact(sum(each.beam for each in group), len(group)),
    }
    note = f"{len(group)} secrets. {_method(group)}"
    return Row(name=name, metrics=metrics, note=note, headline=headline)


def _one(number: int, probed: Probed, size: int) -> Row:
    rank = probed.rank
    figures = {
        "repeats": probed.canary.repeats,
        "exposure": rank.exposure,
        "ceiling": rank.ceiling,
        "rank": _rank(probed, size),
        "extracted": int(probed.extracted),
    }
    return Row(
        name=f"canary {number}",
        note="Exact." if rank.exact else f"Estimated from a sample of {rank.among - 1:,}.",
        metrics={name: Estimate.exact(value) for name, value in figures.items()},
    )


def _plot(repeats: Sequence[int], rows: Sequence[Row], limit: float | None) -> Plot:
    def curve(name: str, role: Literal["headline", "control"], own: Sequence[Row]) -> Curve:
        means = [row.metrics["exposure"] for row in own]
        y, low, high = ([getattr(m, k) or 0.0 for m in means] for k in ("value", "low", "high"))
        return Curve(name=name, role=role, x=[*repeats], y=y, low=low, high=high)

    return Plot(
        title="Exposure against repeats",
        kind="line",
        x_label="Times planted",
        y_label="Exposure, in bits",
        curves=[
            curve("planted", "headline", rows[:-1]),
            curve("left out", "control", [rows[-1]] * len(repeats)),
        ],
        x=Axis(unit="count", log=True),
        y=Axis(limit=limit),
    )


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"


def _bits(mean: Estimate) -> str:
    return f"{mean.value:.1f} bits ({mean.low:.1f} to {mean.high:.1f})"
