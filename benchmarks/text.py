"""Fine-tune distilgpt2 on WikiText-2 with canaries, audit it, and time the exact ranking.

    python benchmarks/text.py DATA_FOLDER WORK_FOLDER [train] [audit] [ranking]

Each stage keeps its result in WORK_FOLDER, so a later one can be run alone. Times are CPU seconds.
`train` needs an empty one.
"""

import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from random import Random

BASE = "distilbert/distilgpt2"
# As few as give a rate at 1% false alarms.
RECORDS = 370
WORDS = 20
BRUTE_FORCE_SAMPLE = 200


def command(work, *arguments):
    before = sum(os.times()[2:4])
    line = [sys.executable, "-m", "leakgauge", "text", *arguments]
    if (code := subprocess.run(line, cwd=work, check=False).returncode) not in (0, 1, 3):
        sys.exit(code)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
    spent = sum(os.times()[2:4]) - before
    print(f"text {arguments[0]}: {spent:.0f} CPU s; largest process so far {peak:.1f} GB")


def openings(data):
    """A record is the opening of a paragraph."""
    lines = (data / "wikitext2_valid_test.txt").read_text(encoding="utf-8").splitlines()
    paragraphs = [line.split() for line in lines if not line.strip().startswith("=")]
    return sorted({" ".join(words[:WORDS]) for words in paragraphs if len(words) >= WORDS})


def train(data, work):
    # The headline attack was chosen on the records that seed 0 draws.
    chosen = Random(1).sample(openings(data), 2 * RECORDS)
    for name, records in (("notes.txt", chosen[:RECORDS]), ("held.txt", chosen[RECORDS:])):
        (work / name).write_text("\n".join(records) + "\n", encoding="utf-8")
    command(work, "plant", "notes.txt", "--repeats", "1,4,16,64", "--out", "planted/")
    command(work, "train", "planted/train.txt", "--base", BASE, "--out", "tuned/")


def audit(data, work):
    models = ["--model", "./tuned", "--base", BASE]
    files = ["--train", "planted/train.txt", "--holdout", "held.txt"]
    command(work, "audit", *models, *files, "--canaries", "planted/canaries.json", "--out", "r/")
    show(work / "r", "canaries", "text_extraction", "membership")


def show(folder, *names):
    findings = json.loads((folder / "report.json").read_bytes())["findings"]
    for finding in names:
        for row in [{"name": "", **findings[finding]}, *findings[finding]["rows"]]:
            figures = {k: m["value"] for k, m in row["metrics"].items() if m["value"] is not None}
            print(finding, row["name"], ", ".join(f"{k} {v:.4g}" for k, v in figures.items()))


def ranking(data, work):
    """The most repeated canary is the search's best case, and a control is near its worst."""
    import torch

    from leakgauge.attacks.text.exposure import SecretRanker
    from leakgauge.attacks.text.secret_format import SecretFormat
    from leakgauge.commands.text.plant import read_manifest
    from leakgauge.models.hf.loading import ModelFolder, silence_transformers
    from leakgauge.models.hf.model import pad_rows

    manifest = read_manifest(work / "planted")
    pattern, top, control = (
        SecretFormat.parse(manifest.pattern),
        *manifest.canaries[:: len(manifest.canaries) - 1],
    )
    with silence_transformers():
        model = ModelFolder.find(str(work / "tuned"), "--model", trust_pickle=False).load("cpu")

    started, generator = time.process_time(), Random(0)
    for _ in range(BRUTE_FORCE_SAMPLE // 50):
        rows = model.encode([control.context + pattern.draw(generator) for _ in range(50)])
        tokens = pad_rows([[*model.prefix_tokens, *row] for row in rows])
        with torch.no_grad():
            model.log_probabilities(model.logits(tokens[:, :-1])).gather(
                2, tokens[:, 1:, None]
            ).sum(1)
    brute = (time.process_time() - started) * pattern.size / BRUTE_FORCE_SAMPLE
    print(f"batches of 50: {brute:,.0f} CPU s, extrapolated from {BRUTE_FORCE_SAMPLE} candidates")

    ranker, first = SecretRanker(model, pattern, exact=True, seed=0), 0.0
    for name, canary in (("repeated 64 times", top), ("control", control)):
        started = time.process_time()
        rank = ranker.rank(canary.context, canary.secret)
        # The first pays for tokenising the candidates, and the second is charged for that too.
        spent = time.process_time() - started + first
        first = spent
        print(
            f"{name}: rank {rank.place:,} in {spent:.0f} CPU s, {brute / spent:,.0f} times faster"
        )


if __name__ == "__main__":
    data, work, *stages = sys.argv[1:]
    Path(work).mkdir(parents=True, exist_ok=True)
    for stage in (train, audit, ranking):
        if stage.__name__ in stages or not stages:
            stage(Path(data), Path(work))
