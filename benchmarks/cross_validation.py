"""The audit without a holdout: beside one with a true holdout, on hard set-ups, and simulated.

python benchmarks/cross_validation.py DATA_FOLDER [--only holdout|diabetes|heart|simulation]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import lightgbm
import numpy as np
import skops.io
from datasets import on_raw_frame, shuffled, table, xy
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.linear_model import LogisticRegression, Ridge

import leakgauge
from leakgauge.attacks.membership import lira
from leakgauge.attacks.membership.view import MembershipView, ReferenceModels, rehearsals
from leakgauge.commands.audit.cross_validation import plan_looks
from leakgauge.evaluation.membership import AttackCurves
from leakgauge.models.references.layout import cross_validation_layout
from leakgauge.stats.limits import Bound
from leakgauge.stats.repeated_roc import roc_of
from leakgauge.stats.units import Units

TPR = "tpr_at_fpr_0.01"
MEMBERS = 6_000
KINDS = "linear", "forest", "boosting"


def described(rate):
    return f"{rate['value']:.1%} ({rate['low']:.1%} to {rate['high']:.1%})"


def membership(model, train, holdout=None, **options):
    report = leakgauge.audit(model, train, holdout, quiet=True, **options)
    return report.to_dict()["findings"]["membership"]


def stays(folder):
    """diabetes130 with the label `early`, for readmission within 30 days."""
    frame = table(folder, "diabetes130", low_memory=False, keep_default_na=False)
    frame["early"] = (frame.pop("readmitted") == "<30") * 1
    return frame.drop(columns=["diag_1", "diag_2", "diag_3"])


def beside_a_holdout(folder, kinds=KINDS):
    """Attacks on a file are stronger with a shorter list, so both lists are four fifths members."""
    first_stays = stays(folder).drop_duplicates("patient_nbr")
    first_stays = first_stays.drop(columns=["encounter_id", "patient_nbr"])
    classifiers = LogisticRegression(max_iter=1000), RandomForestClassifier()
    classifiers += (HistGradientBoostingClassifier(),)
    regressors = Ridge(), RandomForestRegressor(50), HistGradientBoostingRegressor()
    for name, frame, label, models in (
        ("Adult", table(folder, "adult"), "income", classifiers),
        ("Housing", table(folder, "california_housing").dropna(), "median_house_value", regressors),
        ("diabetes130", first_stays, "early", classifiers),
    ):
        frame = shuffled(frame)
        train = xy(frame[:MEMBERS], label)
        for kind, estimator in zip(KINDS, models, strict=True):
            if kind not in kinds:
                continue
            model = on_raw_frame(estimator.set_params(random_state=0), scale=kind == "linear")
            model.fit(*train)
            cells = []
            for release, outsiders in (("predictions", MEMBERS), ("model", MEMBERS // 4)):
                holdout = xy(frame[MEMBERS : MEMBERS + outsiders], label)
                for given in (holdout, None):
                    found = membership(model, train, given, release=release)
                    copies = given is not None and "copies" in found["metrics"]
                    status = found["status"] + " on copies" * copies
                    cells.append(f"{described(found['metrics'][TPR])}, {status}")
            print("|", " | ".join([f"{name}, {kind}", *cells]), "|", flush=True)


def command(name, *words):
    """Time one `leakgauge audit` in a fresh process, and print its result."""
    with tempfile.TemporaryDirectory() as out:
        started = time.monotonic()
        call = [sys.executable, "-m", "leakgauge", "audit", *map(str, words), "--out", out]
        subprocess.run([*call, "--quiet"], stdout=subprocess.DEVNULL, check=False)
        seconds, report = (
            time.monotonic() - started,
            json.loads(Path(out, "report.json").read_text()),
        )
    metrics = report["findings"]["membership"]["metrics"]
    cells = name, described(metrics[TPR]), f"{metrics['copies']['value']:.0f}", report["verdict"]
    codes = [warning["code"] for warning in report["warnings"]]
    print("|", " | ".join(cells), f"| {seconds:.0f} s |", codes, flush=True)


def diabetes(folder):
    """The latest fifth of the stays is the holdout, and early readmissions weigh 8 to 1."""
    frame = stays(folder).sort_values("encounter_id").drop(columns="encounter_id")
    frame["w"] = 1 + 7 * frame.early
    cut, roles = len(frame) * 4 // 5, ["patient_nbr", "early", "w"]
    train, x = frame[:cut], frame[:cut].drop(columns=roles)
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        train.to_csv(work / "train.csv", index=False)
        frame[cut:].to_csv(work / "latest.csv", index=False)
        logistic = on_raw_frame(LogisticRegression(max_iter=1000), scale=True)
        logistic.fit(x, train.early, logisticregression__sample_weight=train.w)
        skops.io.dump(logistic, work / "model.skops")
        coded = x.astype(dict.fromkeys(x.select_dtypes(exclude="number"), "category"))
        rows = lightgbm.Dataset(coded, train.early, weight=train.w)
        lightgbm.train({"objective": "binary", "verbose": -1}, rows).save_model(work / "model.txt")
        flags = "--label", "early", "--person", "patient_nbr", "--sample-weight", "w"
        for kind, file in (("logistic regression", "model.skops"), ("LightGBM", "model.txt")):
            sets = work / "train.csv", "--holdout", work / "latest.csv"
            command(f"diabetes130, {kind}", *sets, *flags, "--model", work / file)


def heart(folder):
    frame = table(folder, "heart_disease_4sites")
    frame["ill"] = (frame.pop("num") > 0) * 1
    with tempfile.TemporaryDirectory() as work:
        for name, rows, model in (
            ("Heart, Cleveland's 303", frame[frame.site == "cleveland"], "forest"),
            ("Heart, all 920", frame, "logistic"),
        ):
            rows.drop(columns="site").to_csv(path := Path(work, "heart.csv"), index=False)
            command(f"{name}, {model}", path, "--label", "ill", "--model", model)


def simulation(_, people=500, cohorts=200):
    """Attack real models on fresh cohorts from one population, with the limit at the true rate.

    The attack is LiRA on logistic regression. It grows stronger with more copies, so each look has
    a true rate of its own: the mean over all cohorts.
    """
    rng, looks = np.random.default_rng(0), plan_looks(people, 8)
    units, found = Units.of(None, people), []
    for seed in range(cohorts):
        x = rng.standard_t(4, size=(people, 20))
        y = (x[:, 0] + rng.logistic(size=people) > 0) * 1
        layout = cross_validation_layout(y, units, blocks=looks[-1][0], seed=seed)
        fitted = (LogisticRegression().fit(x[rows], y[rows]) for rows in layout.included)
        logits = np.array([model.decision_function(x) * (2 * y - 1) for model in fitted])
        found.append([])
        for blocks, _ in looks:
            own = layout.block < blocks
            known = layout.included[own]
            references = ReferenceModels(
                signals={"logit": logits[own]}, included=known, block=layout.block[own]
            )
            view = MembershipView(
                targets={}, references=references, labels=y, units=units, neighbours=None
            )
            scores = np.vstack([lira.online(practice) for practice, _ in rehearsals(view)])
            found[-1].append(roc_of(scores, known, ~known))

    truths = np.mean([[roc.tpr(0.01) for roc in cohort] for cohort in found], axis=0)
    for (blocks, _), truth, curves in zip(looks, truths, zip(*found, strict=True), strict=True):
        rates = [roc.tpr_at(0.01) for roc in curves]
        covered = np.mean([each.low <= truth <= each.high for each in rates])
        print(f"{5 * blocks} copies: true rate {truth:.1%}, covered {covered:.1%}")

    def verdict(cohort):
        for (_, spending), truth, roc in zip(looks, truths, cohort, strict=True):
            attack = AttackCurves(name="", target=roc, control=None, prior=0.01, spending=spending)
            if (status := Bound(max=truth).judge(attack.measure(TPR))) != "inconclusive":
                break
        return status

    print(f"Verdicts of {cohorts} cohorts at the limit:", dict(Counter(map(verdict, found))))


if __name__ == "__main__":
    parts = {
        "holdout": beside_a_holdout,
        "diabetes": diabetes,
        "heart": heart,
        "simulation": simulation,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--only", choices=parts)
    arguments = parser.parse_args()
    for part in [parts[arguments.only]] if arguments.only else parts.values():
        part(arguments.folder)
