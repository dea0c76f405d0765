"""leakgauge beside SACRO-ML and ART on the Adult forest: strength, time and memory.

python benchmarks/peers.py DATA_FOLDER [--venv .venv-peers] [--rows 10000]

Each tool gets the same fitted forest in a fresh process, which is timed from start to exit.
Memory is resident size, sampled five times a second; the total counts a shared page once for
each process that maps it.
"""

import argparse
import inspect
import json
import os
import pickle
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from datasets import halves, on_raw_frame, table
from sklearn.ensemble import RandomForestClassifier

import leakgauge
from leakgauge.stats.roc import Roc

HERE = Path(__file__).resolve().parent
FPRS = (0.01, 0.001)
SHADOW_MODELS = 16


def peer_python(venv):
    """The peers' interpreter. pip runs every time, so that a half-made environment is finished."""
    python = venv.absolute() / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    install = [python, "-m", "pip", "install", "-q", "-r", HERE / "peer-requirements.txt"]
    subprocess.run(install, check=True, stdout=sys.stderr)
    return python


def inputs(folder, rows):
    """The fitted target with its data: on the raw frame, and one-hot encoded for the peers."""
    train, holdout = halves(table(folder, "adult"), "income", rows)
    pipeline = on_raw_frame(RandomForestClassifier(100, random_state=0))
    x = pipeline[0].fit(train[0]).transform(pd.concat([train[0], holdout[0]]))
    y = np.unique(pd.concat([train[1], holdout[1]]), return_inverse=True)[1]
    # The peers want integer labels. Classes keep their order, so the trees come out the same.
    forest = RandomForestClassifier(100, random_state=0).fit(x[:rows], y[:rows])
    pipeline.fit(*train)
    assert np.array_equal(pipeline.predict_proba(holdout[0]), forest.predict_proba(x[rows:]))
    return {"raw.pkl": (pipeline, train, holdout), "encoded.pkl": (forest, x, y, rows)}


def resident(process):
    """The bytes that a process and each of its descendants hold now."""
    sizes = [0]
    with suppress(psutil.NoSuchProcess):
        for each in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                sizes.append(each.memory_info().rss)
    return sizes


def measure(command, work, fine=(0,)):
    """Run a command in `work`: its seconds, and peak bytes of one process and of all together."""
    # ART keeps its settings under the home folder, and matplotlib its font list.
    env = os.environ | dict.fromkeys(["HOME", "USERPROFILE"], str(work.parent))
    largest = together = 0
    with (work / "log.txt").open("w") as log:
        start = time.perf_counter()
        process = psutil.Popen(command, cwd=work, env=env, stdout=log, stderr=log)
        while process.poll() is None:
            sizes = resident(process)
            largest, together = max(largest, *sizes), max(together, sum(sizes))
            time.sleep(0.2)
        seconds = time.perf_counter() - start
    if process.returncode not in fine:
        sys.exit(f"{command} failed:\n{(work / 'log.txt').read_text()}")
    return seconds, largest, together


def reported(work):
    metrics = json.loads((work / "metrics.json").read_text())
    return [metrics[name]["value"] for name in ["auc", *(f"tpr_at_fpr_{fpr}" for fpr in FPRS)]]


def scored(work):
    roc = Roc.of(*np.split(np.load(work / "scores.npy"), 2))
    return [roc.auc().value, *(roc.tpr_at(fpr).value for fpr in FPRS)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--venv", type=Path, default=HERE.parent / ".venv-peers")
    parser.add_argument("--rows", type=int, default=10_000, help="members, and as many others")
    args = parser.parse_args()
    files, peers = inputs(args.folder, args.rows), peer_python(args.venv)
    default = inspect.signature(leakgauge.audit).parameters["references"].default
    tools = [
        ("leakgauge", default, sys.executable, "peer_leakgauge.py", reported),
        ("leakgauge", 0, sys.executable, "peer_leakgauge.py", reported),
        ("SACRO-ML 2.0 LiRA", SHADOW_MODELS, peers, "peer_sacroml.py", scored),
        ("ART 1.20 shadow models", SHADOW_MODELS, peers, "peer_art.py", scored),
    ]

    print("| Tool | References | AUC | TPR at 1% FPR | At 0.1% | Time | Largest process | All |")
    print("|---|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as home:
        for name, references, python, runner, figures in tools:
            work = Path(tempfile.mkdtemp(dir=home))
            for file, content in files.items():
                (work / file).write_bytes(pickle.dumps(content))
            # Untimed imports first, so that no tool pays for cold files or a missing font list.
            measure([python, "-c", f"import runpy; runpy.run_path({str(HERE / runner)!r})"], work)
            seconds, *peaks = measure([python, HERE / runner, str(references)], work)
            auc, *rates = figures(work)
            cells = [name, str(references), f"{auc:.3f}"]
            cells += ["–" if rate is None else f"{rate:.2%}" for rate in rates]
            cells += [f"{seconds:.1f} s", *(f"{peak / 1e6:.0f} MB" for peak in peaks)]
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
