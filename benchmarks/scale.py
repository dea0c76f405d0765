"""Time and memory of whole commands on real data, and how the audit's own work grows.

python benchmarks/scale.py DATA_FOLDER [--only diabetes]
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from datasets import table
from peers import measure

PEOPLE = "--label readmitted --person patient_nbr --drop encounter_id --model boosting"


def enlarged(stays, times):
    """More patients like these: each copy gets new ids, and its counts are jittered."""
    rng, counts = np.random.default_rng(0), ["num_lab_procedures", "num_medications"]
    copies = [stays.assign(patient_nbr=stays.patient_nbr * times + i) for i in range(times)]
    frame = pd.concat(copies, ignore_index=True)
    frame[counts] += rng.normal(0, 3, (len(frame), 2)).round(2)
    return frame


def commands(folder, scratch):
    """Each case's name, its data (or a function that writes it), and its flags."""
    yield (
        "California, forest",
        folder / "california_housing.csv.gz",
        "--label median_house_value --model forest",
    )
    yield "Chest X-rays, CNN", folder / "pneumoniamnist_balanced.npz", "--model cnn"
    yield "Diabetes by patient, boosting", folder / "diabetes130.csv.gz", PEOPLE
    stays = table(folder, "diabetes130", keep_default_na=False)
    for times in (1, 10):

        def write(times=times):
            enlarged(stays, times).to_csv(scratch / "stays.csv", index=False)
            return scratch / "stays.csv"

        # One boosting round takes fitting all but out of the figure.
        yield f"Growth: diabetes × {times}, one round", write, f"{PEOPLE} --param max_iter=1"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="")
    args = parser.parse_args()
    print("| Case | AUC | TPR at 1% FPR | Time | Largest process | All | Again, from the cache |")
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as home:
        for name, data, flags in commands(args.folder.resolve(), Path(home)):
            if args.only.lower() not in name.lower():
                continue
            work = Path(tempfile.mkdtemp(dir=home))
            command = [
                sys.executable,
                "-m",
                "leakgauge",
                "audit",
                data() if callable(data) else data,
            ]
            command += [*flags.split(), "--out", ".", "--cache", "cache"]
            seconds, *peaks = measure(command, work, fine=(0, 1, 3))
            again = measure(command, work, fine=(0, 1, 3))[0]
            report = json.loads((work / "report.json").read_bytes())
            assert report["provenance"]["references"]["trained"] == 0
            metrics = report["findings"]["membership"]["metrics"]
            cells = [
                name,
                f"{metrics['auc']['value']:.3f}",
                f"{metrics['tpr_at_fpr_0.01']['value']:.1%}",
            ]
            cells += [
                f"{seconds:.0f} s",
                *(f"{peak / 1e6:,.0f} MB" for peak in peaks),
                f"{again:.0f} s",
            ]
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
