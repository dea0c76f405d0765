"""The finding `membership` for text: membership inference against a language model."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict

from leakgauge.attacks.text import membership as attacks
from leakgauge.commands.audit.controls import check_size
from leakgauge.commands.audit.figures import roc_plots
from leakgauge.commands.audit.target import MIN_UNITS
from leakgauge.commands.shared import membership as wording
from leakgauge.commands.shared.shift import describe_separation, shift_control, shift_not_tested
from leakgauge.commands.text.scoring import SPLIT_AGAIN, ScoredCohort, base_scores
from leakgauge.commands.text.shared import MAX_SCORED, TextAuditSettings, check_base, check_learned
from leakgauge.data.texts import Corpus
from leakgauge.errors import InputError
from leakgauge.evaluation import membership, shift
from leakgauge.evaluation.metric_names import FPR_OF, TPR_01, TPR_1
from leakgauge.messages import Message, sentences
from leakgauge.models.hf import files
from leakgauge.report.builder import build_finding, judge
from leakgauge.report.formatting import described, setting
from leakgauge.report.metrics import CONTROL
from leakgauge.report.schema import Control, Finding, Plot, Row
from leakgauge.stats import intervals
from leakgauge.stats.arrays import Floats, Mask
from leakgauge.stats.epsilon import epsilon_lower
from leakgauge.stats.estimate import Estimate
from leakgauge.stats.roc import Roc, negatives_needed
from leakgauge.stats.seeds import stream, subseed

# Chinese and Japanese have no spaces, so each of their characters is a word. So is each mark.
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+|\S")


def _words(text: str) -> list[str]:
    return [*_WORD.findall(text), f"length {round(2 * math.log2(len(text)))}"]


def bag_of_words_scores(texts: Sequence[str], member: Mask, seed: int) -> Floats:
    """Score membership from the words alone, with a classifier fitted on the other texts."""
    counts = HashingVectorizer(analyzer=_words, alternate_sign=False, norm=None).transform(texts)
    features = TfidfTransformer(sublinear_tf=True).fit_transform(
        counts[:, np.unique(counts.indices)]
    )
    folds = StratifiedKFold(5, shuffle=True, random_state=subseed(seed, "shift"))
    classifier = LogisticRegression(class_weight="balanced")
    return np.asarray(
        cross_val_predict(classifier, features, member, cv=folds, method="decision_function")
    )


def check_text_shift(words: Floats, member: Mask, blind: Mapping[str, Roc]) -> Control:
    """Check that the training set and the holdout cannot be told apart without the model.

    `words` has the bag-of-words scores, and `blind` each attack's curve on the base model. Both
    ends of each curve count, as for tables.
    """
    found = shift.shift_from_scores(words, member, blind)
    if found.separation:
        by = describe_separation(found.separation)
        evidence = (
            Message("text.control.shift.by_attack", attack=found.attack, figure=by)
            if found.attack
            else Message("text.control.shift.by_words", figure=by)
        )
    elif blind:
        evidence = Message("text.control.shift.holds_with_base", auc=found.auc)
    else:
        evidence = Message("text.control.shift.holds", auc=found.auc)
    return shift_control(found, evidence)


# A model that leaks nothing then seems to favour the holdout once in 200 audits.
_LEVEL = 0.99
_PREDICTABLE = 0.05


def training_report_matches(folder: Path, hashes: Mapping[str, str], train: Corpus) -> bool | None:
    """Return whether the report of `text train` in `folder` has the hash of `train`.

    It is None unless there is a report for these very weights, with a hash of their training set.
    """
    with suppress(InputError, KeyError, TypeError):
        provenance = files.read_config(folder / "report.json")["provenance"]
        if hashes == {provenance["model"]["saved_as"]: provenance["model"]["file_sha256"]}:
            return bool(provenance["data"]["train"]["sha256"] == train.digest())
    return None


def check_trained(recorded: bool | None, headline: Roc | None) -> Control:
    """Check that the model was trained on --train. `recorded` is from `training_report_matches`."""
    control = partial(Control, code="wrong_train", title=Message("text.control.trained.title"))
    if recorded is False:
        sign = Message("text.control.trained.other_text")
    elif headline and (auc := headline.auc(level=_LEVEL)).below(0.5):
        sign = Message("text.control.trained.reversed", auc=auc.value or 0.0)
    elif recorded:
        return control(outcome="holds", message=Message("text.control.trained.holds"))
    else:
        return control(
            outcome="not_tested",
            message=Message("text.control.trained.not_tested"),
        )
    return control(
        outcome="raised",
        message=sign,
        remedy=Message("text.control.trained.remedy"),
    )


def check_shared(records: int, samples: int) -> Control:
    """Check that the model recites text that is in both sets no more than its base does.

    `records` and `samples` count how many more it recites, with a prompt and without.
    """
    control = partial(Control, code="shared_recited", title=Message("text.control.shared.title"))
    if records <= 0 and samples <= 0:
        return control(outcome="holds", message=Message("text.control.shared.holds"))
    return control(
        outcome="raised",
        message=Message("text.control.shared.raised", records=records, samples=max(samples, 0)),
        remedy=SPLIT_AGAIN,
    )


def check_predictable(held: Estimate) -> Control:
    """Check that held-out records are rarely completed, as they would be after boilerplate.

    Where a record's opening is boilerplate, both sets are completed and the excess is 0.
    """
    control = partial(
        Control, code="predictable_text", title=Message("text.control.predictable.title")
    )
    if held.value is None:
        return control(outcome="not_tested", message=Message("text.control.predictable.not_tested"))
    if held.value <= _PREDICTABLE:
        return control(
            outcome="holds", message=Message("text.control.predictable.holds", rate=described(held))
        )
    return control(
        outcome="raised",
        message=Message(
            "text.control.predictable.raised", rate=described(held), limit=setting(_PREDICTABLE)
        ),
        remedy=Message("text.control.predictable.remedy"),
    )


@dataclass(frozen=True, kw_only=True)
class TextAttackScores:
    """Each membership inference attack's score for every record, and the test for a shift.

    `scores` are on the model, the headline attack first. `blind` are on the base in its place, and
    `words` from a bag-of-words classifier that sees no model.
    """

    member: Mask
    scores: Mapping[str, Floats]
    blind: Mapping[str, Floats]
    words: Floats | None
    shift: Control

    @classmethod
    def of(cls, scored: ScoredCohort, seed: int) -> Self:
        """Run every attack, or none if either set has too few records."""
        both = [*scored.members, *scored.outsiders]
        member = np.arange(len(both)) < len(scored.members)
        if min(len(scored.members), len(scored.outsiders)) < MIN_UNITS:
            untested = shift_not_tested(Message("text.control.shift.not_tested", fewest=MIN_UNITS))
            return cls(member=member, scores={}, blind={}, words=None, shift=untested)
        texts, own, base = [s.entry.text for s in both], [s.own for s in both], base_scores(both)
        blind = attacks.reference_free_scores(texts, base) if base else {}
        words = bag_of_words_scores(texts, member, seed)
        return cls(
            member=member,
            scores={
                **(attacks.reference_based_scores(own, base) if base else {}),
                **attacks.reference_free_scores(texts, own),
            },
            blind=blind,
            words=words,
            shift=check_text_shift(
                words, member, {n: Roc.by_truth(s, member) for n, s in blind.items()}
            ),
        )

    def control(self, attack: str) -> Roc | None:
        """Return the attack's ROC curve on the base model, or None without a base.

        An attack that compares with the base is constant there, so the base's loss stands in.
        """
        scores = self.blind.get(attack, self.blind.get("loss"))
        return None if scores is None else Roc.by_truth(scores, self.member)


def membership_finding(
    evidence: TextAttackScores,
    scored: ScoredCohort,
    overlap: Control,
    settings: TextAuditSettings,
    *,
    has_base: bool,
    recorded: bool | None,
) -> Finding:
    """Judge the membership inference attacks against their limits, and build the finding.

    `recorded` says whether the model's training report is for --train, if it has one.
    """
    bounds, shifted = settings.policy.of("membership"), evidence.shift.outcome == "raised"
    headline = next(iter(evidence.scores), "")
    # A base model has not learned the members' style, so it cannot say what a shift accounts for.
    curves = {
        name: membership.AttackCurves(
            name=name,
            target=Roc.by_truth(scores, evidence.member),
            control=None if shifted else evidence.control(name),
            prior=settings.options.prior,
        )
        for name, scores in evidence.scores.items()
    }
    trusted = evidence.shift.outcome == "holds" and overlap.outcome != "raised"
    further = _metrics(evidence, scored, curves.get(headline), trusted, settings.options.seed)
    evaluated = membership.evaluate_membership(
        [*curves.values()], bounds, headline=headline, further=further, shifted=shifted
    )
    metrics, rulings, undecided = evaluated.metrics, evaluated.rulings, evaluated.undecided
    trained = check_trained(recorded, curves[headline].target if curves else None)
    controls = [
        trained,
        check_base(has_base),
        check_learned([s.own for s in scored.outsiders], base_scores(scored.outsiders)),
        evidence.shift,
        overlap,
        check_size(evidence.member, bounds, undecided),
    ]
    judgement = judge("membership", metrics, evaluated.limits, controls=controls)
    status, blockers = judgement.status, judgement.blockers

    # The words follow the attack that decided, which is not always the headline.
    decider = next((r.attack for r in rulings if r.limit.status == status), None)
    other = decider if decider != headline else None
    told = curves[other].measure(TPR_1) if other else metrics[TPR_1]
    doubts = [control for control in blockers if control is not trained]
    summary = wording.summary(
        status, told, rulings, doubts, auc=metrics["auc"], excess=None, attack=other, people=False
    )
    rows = [_row(curve, evidence.control(name), name == headline) for name, curve in curves.items()]
    return build_finding(
        judgement,
        title=Message("text.membership.title"),
        summary=sentences(summary, trained.message if trained in blockers else None),
        meaning="" if shifted else wording.in_people(told, settings.options.prior),
        next_steps=[Message("text.membership.next_step")]
        if status == "fail"
        else wording.next_steps(status, rulings, blockers, ()),
        protected_unit="text",
        threat_model={
            Message("text.threat_label.attacker"): Message("text.membership.threat.attacker"),
            Message("text.threat_label.sees"): Message("text.membership.threat.sees"),
            Message("text.threat_label.knows"): Message("text.membership.threat.knows_base")
            if has_base
            else Message("text.membership.threat.knows_nothing"),
            Message("text.threat_label.wants"): Message("text.membership.threat.wants"),
            Message("text.threat_label.unit"): Message("text.membership.threat.unit"),
        },
        rows=rows,
        rows_title=Message("text.membership.rows_title"),
        rows_note=Message("text.membership.rows_note"),
        plots=_plots([*curves.values()], evidence.control(headline), bounds[TPR_1].max),
        not_tested=[
            *([trained.message] if trained.outcome == "not_tested" else []),
            Message("text.membership.not_tested.references"),
            Message("text.membership.not_tested.people"),
            Message("text.membership.not_tested.long_records", characters=MAX_SCORED),
        ],
    )


def _metrics(
    evidence: TextAttackScores,
    scored: ScoredCohort,
    headline: membership.AttackCurves | None,
    trusted: bool,
    seed: int,
) -> dict[str, Estimate]:
    member = evidence.member
    if headline is None or evidence.words is None:
        fewest = min(len(scored.members), len(scored.outsiders))
        reason = Message("text.membership.too_few", fewest=MIN_UNITS)
        needed = dict.fromkeys(membership.PER_ATTACK, MIN_UNITS)
        needed |= {metric: negatives_needed(fpr) for metric, fpr in FPR_OF.items()}
        return {name: Estimate.missing(reason, n=fewest, needed=n) for name, n in needed.items()}
    scores, confidence = evidence.scores[headline.name], np.exp(evidence.scores["loss"])
    inside, outside = intervals.mean(confidence[member]), intervals.mean(confidence[~member])
    base = evidence.control("loss")
    return {
        "base_auc": base.auc() if base else Estimate.missing(Message("text.needs_base")),
        "bag_of_words_auc": Roc.by_truth(evidence.words, member).auc(),
        "confidence_gap": intervals.difference(inside, outside),
        "confidence_gap_relative": intervals.ratio(inside, outside).through(lambda r: r - 1),
        "epsilon_lower": epsilon_lower(scores[member], scores[~member], rng=stream(seed, "epsilon"))
        if trusted
        else Estimate.missing(Message("text.membership.needs_holdout")),
        "queries": Estimate.exact(len(member)),
    }


def _row(curves: membership.AttackCurves, control: Roc | None, headline: bool) -> Row:
    metrics = {name: curves.measure(name) for name in (TPR_1, TPR_01, "auc")}
    if control:
        metrics |= {CONTROL: control.tpr_at(FPR_OF[TPR_1]), "base_auc": control.auc()}
    return Row(
        name=curves.name, note=attacks.ABOUT[curves.name], headline=headline, metrics=metrics
    )


def _plots(
    curves: Sequence[membership.AttackCurves], control: Roc | None, limit: float | None
) -> list[Plot]:
    if not curves:
        return []
    first, others = curves[0], {each.name: each.target for each in curves[1:]}
    shown = limit if limit and first.target.negatives >= negatives_needed(FPR_OF[TPR_1]) else None
    base = (Message("text.membership.base_curve"), control) if control else None
    return roc_plots(first.name, first.target, others, base, limit=shown)
