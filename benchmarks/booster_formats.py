"""One booster audited as a scikit-learn object and as its library's own file.

python benchmarks/booster_formats.py DATA_FOLDER [--only LightGBM] [--rows 10000] [--export]
"""

import argparse
import tempfile
import warnings
from pathlib import Path

from catboost import CatBoostClassifier
from datasets import halves, table
from lightgbm import LGBMClassifier
from sklearn.pipeline import make_pipeline
from xgboost import XGBClassifier

import leakgauge

TPR = "tpr_at_fpr_0.01"


def tables(folder, rows):
    """Each table's name and two sets, with its texts as pandas categories."""
    adult = table(folder, "adult", keep_default_na=False)
    stays = table(folder, "diabetes130", keep_default_na=False, low_memory=False)
    stays = stays.drop_duplicates("patient_nbr").drop(columns=["encounter_id", "patient_nbr"])
    for name, frame, label, positive in (
        ("Adult", adult, "income", ">50K"),
        ("Diabetes130", stays, "readmitted", "NO"),
    ):
        frame = frame.assign(**{label: (frame[label] == positive) * 1})
        texts = frame.select_dtypes(exclude="number")
        yield name, halves(frame.astype(dict.fromkeys(texts, "category")), label, rows)


def boosters(x):
    """Each booster's name, its estimator, its file's name and the settings that the file lacks."""
    texts = list(x.select_dtypes("category"))
    quiet = {"verbose": 0, "allow_writing_files": False, "cat_features": texts}
    small = {"n_estimators": 10, "num_leaves": 4, "max_bin": 15}
    yield "LightGBM", LGBMClassifier(verbose=-1), "model.txt", None
    yield "LightGBM, 10 trees of 4 leaves", LGBMClassifier(verbose=-1, **small), "model.txt", None
    yield "XGBoost", XGBClassifier(enable_categorical=True), "model.ubj", {"max_depth": 6}
    yield "CatBoost, 200 trees", CatBoostClassifier(200, **quiet), "model.cbm", None


def rate(report):
    return report.to_dict()["findings"]["membership"]["metrics"][TPR]


def shown(report):
    own = rate(report)
    return f"{own['value']:.1%} ({own['low']:.1%} to {own['high']:.1%}), {report.verdict}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--only", default="", help="Part of a row's table and model.")
    parser.add_argument("--rows", type=int, default=10_000, help="In each of the two sets.")
    parser.add_argument("--export", action="store_true", help="Export each file too.")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print("| Table | Model | As an object | As its file | In each other's intervals | Exported |")
    print("|---|---|---|---|---|---|")
    for data, sets in tables(arguments.folder, arguments.rows):
        for name, model, file_name, param in boosters(sets[0][0]):
            if arguments.only not in f"{data} {name}":
                continue
            model.fit(*sets[0])
            with tempfile.TemporaryDirectory() as folder:
                file = Path(folder, file_name)
                getattr(model, "booster_", model).save_model(str(file))
                # On its own, CatBoost's object would be read as its file is.
                reports = (
                    leakgauge.audit(make_pipeline(model), *sets, quiet=True),
                    leakgauge.audit(file, *sets, param=param, quiet=True),
                )
                exported = "–"
                if arguments.export:
                    report = leakgauge.export(file, *sets, param=param, quiet=True)
                    exported = shown(report) if report.model else report.verdict
            first, second = map(rate, reports)
            agree = all(
                a["low"] <= b["value"] <= a["high"] for a, b in ((first, second), (second, first))
            )
            cells = (data, name, *map(shown, reports), "yes" if agree else "no", exported)
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
