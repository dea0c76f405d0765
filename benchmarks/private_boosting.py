"""Private boosting with the defaults: usefulness beside DP-EBM, and the truth of its risks.

python benchmarks/private_boosting.py DATA_FOLDER [adult] [diabetes] [others]

Each figure is the mean of five runs, with their range. DP-EBM needs `interpret-core` from
peer-requirements.txt: install it with `pip install --no-deps --target PEERS`, and put PEERS on
PYTHONPATH.
"""

import sys
import time
import warnings
from functools import partial
from importlib.util import find_spec

import numpy as np
from datasets import shuffled, table, xy
from sklearn.metrics import brier_score_loss, r2_score, roc_auc_score

import leakgauge

RUNS, DELTA = 5, 1e-5


def ours(train, test, label, epsilon, **options):
    return leakgauge.train(
        "boosting", train, test, label=label, epsilon=epsilon, delta=DELTA, quiet=True, **options
    ).model


def dp_ebm(train, _, label, epsilon):
    """With its defaults. It takes ranges and categories from the data, outside its ε."""
    from interpret.privacy import DPExplainableBoostingClassifier

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = DPExplainableBoostingClassifier(epsilon=epsilon, delta=DELTA, n_jobs=1)
        return model.fit(*xy(train, label))


def figures(model, test, label):
    x, y = xy(test, label)
    if not hasattr(model, "classes_"):
        return {"R²": r2_score(y, model.predict(x))}
    risk, positive = model.predict_proba(x)[:, 1], y == model.classes_[1]
    return {
        "AUC": roc_auc_score(positive, risk),
        "accuracy": (model.predict(x) == y).mean(),
        "mean risk": risk.mean(),
        "observed": positive.mean(),
        "Brier": brier_score_loss(positive, risk),
        "Brier of the best constant": positive.var(ddof=0),
    }


def measure(name, fit, train, test, label, epsilon):
    runs = []
    for _ in range(RUNS):
        start = time.perf_counter()
        model = fit(train, test, label, epsilon)
        seconds = time.perf_counter() - start
        runs.append(figures(model, test, label) | {"seconds": seconds})
    print(f"{name}, ε = {epsilon}")
    for key in runs[0]:
        values = [run[key] for run in runs]
        print(
            f"  {key}: {np.mean(values):.4f} ({min(values):.4f} to {max(values):.4f})", flush=True
        )


def adult(folder):
    frame = table(folder, "adult")
    sets = frame[:32_561], frame[32_561:], "income"
    for epsilon in (1, 3):
        measure("Adult", ours, *sets, epsilon)
        if find_spec("interpret"):
            measure("Adult, DP-EBM", dp_ebm, *sets, epsilon)
        else:
            print("Adult, DP-EBM: not installed")
    measure("Adult, random splits only", partial(ours, param={"surveys": 0}), *sets, 1)


def diabetes(folder):
    """Readmission within 30 days, with a fifth of the patients held out."""
    frame = table(folder, "diabetes130", keep_default_na=False, low_memory=False)
    frame = frame.drop(columns="encounter_id").assign(readmitted=frame.readmitted == "<30")
    patients = frame.patient_nbr.unique()
    held = frame.patient_nbr.isin(np.random.default_rng(0).permutation(patients)[::5])
    fit = partial(ours, person="patient_nbr", text=["diag_1", "diag_2", "diag_3"])
    measure("diabetes130 by patient", fit, frame[~held], frame[held], "readmitted", 3)


def others(folder):
    def split(frame):
        frame, cut = shuffled(frame), len(frame) * 4 // 5
        return frame[:cut], frame[cut:]

    houses = split(table(folder, "california_housing"))
    measure("California housing", ours, *houses, "median_house_value", 1)
    heart = table(folder, "heart_disease_4sites", na_values="?").drop(columns="site")
    measure("Heart disease", ours, *split(heart.assign(num=heart.num > 0)), "num", 3)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (adult, diabetes, others)}
    for name in sys.argv[2:] or parts:
        parts[name](sys.argv[1])
