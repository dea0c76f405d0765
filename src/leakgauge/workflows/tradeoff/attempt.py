"""One setting: trained, audited, and measured on each half of the records."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from leakgauge.core import quality
from leakgauge.core.arrays import Floats, Mask
from leakgauge.core.estimate import Estimate
from leakgauge.core.findings import Finding, ReportData
from leakgauge.core.intervals import LEVEL
from leakgauge.core.metrics import FPR_OF, TPR_1
from leakgauge.core.records import Records
from leakgauge.core.roc import Roc
from leakgauge.core.seeds import stream
from leakgauge.core.units import Units
from leakgauge.data.sources import Dataset
from leakgauge.data.splits import deal_units, lots
from leakgauge.models.base import outputs_of
from leakgauge.models.saved import Product
from leakgauge.models.scrubbing.steps import Steps
from leakgauge.models.scrubbing.vocabulary import Removal
from leakgauge.privacy.guarantee import Guarantee
from leakgauge.workflows.audit.plan import Basis, Plan
from leakgauge.workflows.audit.run import RECORDS_FILE, run_audit
from leakgauge.workflows.audit.settings import Settings
from leakgauge.workflows.tradeoff.fixes import Fix
from leakgauge.workflows.tradeoff.subject import Mended


@dataclass(frozen=True)
class Ground:
    """The data that all settings are tried on. `member` marks the training rows."""

    data: Dataset
    member: Mask
    seed: int

    @cached_property
    def confirming(self) -> Mask:
        """Half of the members and half of the holdout, which play no part in choosing."""
        records = self.data.records
        strata = 2 * records.strata + self.member
        return np.asarray(deal_units(strata, records.units, 2, stream(self.seed, "confirm")) == 0)

    def trained_on(self, share: float) -> Mask:
        return self.member & (lots(self.data.records, self.seed, "less data") <= share)


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """What is kept of a setting.

    Attributes:
        audit: Of the model on all the data, with every attack and control.
        scores: The headline attack's, for every row. NaN where a row was not scored.
        tested: The holdout rows that are not also training rows.
        steps: Those that its file was scrubbed with, if it was. `Scrubbed` has the next two.
    """

    fix: Fix
    product: Product
    recipe: str
    epsilon: float | None
    audit: ReportData
    records: Records
    member: Mask
    tested: Mask
    outputs: Floats
    scores: Floats
    steps: Steps | None = None
    vocabulary: Removal = field(default_factory=Removal)
    coarsens: bool = False
    guarantee: Guarantee | None = None

    @property
    def name(self) -> str:
        return "exported" if self.steps and not self.fix.changes else self.fix.name

    @property
    def membership(self) -> Finding:
        return self.audit.findings["membership"]

    def leak(self, half: Mask, level: float = LEVEL) -> Estimate:
        first = self.records.units.first
        rows = first[half[first] & ~np.isnan(self.scores[first])]
        roc = Roc.by_truth(self.scores[rows], self.member[rows])
        return roc.tpr_at(FPR_OF[TPR_1], level=level)

    def usefulness(self, half: Mask) -> dict[str, Estimate]:
        """The figure to choose by comes first."""
        rows = half & self.tested
        outputs, y = self.outputs[rows], self.records.y[rows]
        units = Units.of(self.records.units.codes[rows], int(rows.sum()))
        if self.records.classes is None:
            return {"r2": quality.r2(outputs[:, 0], y, units)}
        right = outputs.argmax(axis=1) == y
        return {"accuracy": quality.accuracy(right, units), "auc": quality.auc(outputs, y, units)}


def audited(mended: Mended, name: str, fix: Fix, ground: Ground, settings: Settings) -> Attempt:
    """Audit a model that was trained with `fix`, and keep each record's score."""
    data, member = ground.data, ground.trained_on(fix.share)
    rows = np.concatenate([np.flatnonzero(member), np.flatnonzero(~ground.member)])
    own = replace(
        data,
        records=data.records.take(rows),
        names=[data.names[0], data.names[-1]],
        sizes=[int(member.sum()), int((~ground.member).sum())],
        context=data.context.iloc[rows].reset_index(drop=True),
    )
    sha256 = mended.product.sha256 if mended.product.files else None
    target = replace(mended.target, name=name, sha256=sha256)
    basis: Basis = "retrained" if settings.references else "none"
    plan = Plan(target=target, data=own, basis=basis, model=mended.model, recipe=mended.recipe)
    result = run_audit(plan, replace(settings, include_records=True))
    table = result.attachments[RECORDS_FILE]
    scores, tested = np.full(len(member), np.nan), ~ground.member
    scores[rows] = table["score"]
    tested[rows] &= ~table["overlap"].to_numpy()
    return Attempt(
        fix=fix,
        product=mended.product,
        recipe=mended.recipe.describe(),
        epsilon=target.guarantee.epsilon if target.guarantee else None,
        guarantee=target.guarantee,
        audit=result.report,
        records=data.records,
        member=member,
        tested=tested,
        outputs=outputs_of(mended.model, data.records),
        scores=scores,
    )
