"""Fine-tune a small BERT on WikiText-2 with the library's Trainer, and audit it from the shell.

    python benchmarks/text_classifier.py DATA_FOLDER WORK_FOLDER [EPOCHS ...]

The task is to tell a sentence of an article's lead from one of its body. Times are CPU seconds.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from random import Random

import pandas as pd

BASE = "google/bert_uncased_L-2_H-128_A-2"
LABELS = ["lead", "body"]
RECORDS, MAX_LENGTH, BATCH, RATE = 1000, 32, 32, 3e-4
EPOCHS = (3,)


def sentences(data):
    """As many of each class, in random order."""
    found, label = {}, None
    for line in (data / "wikitext2_valid_test.txt").read_text(encoding="utf-8").splitlines():
        if line.strip().startswith("="):
            label = LABELS[line.strip().startswith("= =")]
        else:
            found |= {text.strip(): label for text in line.split(" . ") if len(text.split()) > 8}
    generator = Random(0)
    by_class = ([row for row in found.items() if row[1] == label] for label in LABELS)
    rows = [row for own in by_class for row in generator.sample(own, RECORDS)]
    return pd.DataFrame(generator.sample(rows, len(rows)), columns=["sentence", "part"])


def fine_tune(table, epochs, folder):
    # transformers would take this folder's datasets.py for the library of that name.
    sys.path[:] = [path for path in sys.path if Path(path) != Path(__file__).resolve().parent]
    from transformers import (
        AutoModelForSequenceClassification,
        AutoTokenizer,
        Trainer,
        TrainingArguments,
        set_seed,
    )

    set_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(BASE)
    model = AutoModelForSequenceClassification.from_pretrained(
        BASE, id2label=dict(enumerate(LABELS))
    )
    rows = [
        {**tokenizer(text, truncation=True, max_length=MAX_LENGTH), "label": LABELS.index(part)}
        for text, part in zip(table.sentence, table.part, strict=True)
    ]
    arguments = TrainingArguments(
        str(folder),
        num_train_epochs=epochs,
        learning_rate=RATE,
        per_device_train_batch_size=BATCH,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    trainer = Trainer(model, arguments, train_dataset=rows, processing_class=tokenizer)
    trainer.train()
    trainer.save_model()


def audit(work, epochs):
    settings = {"base": BASE, "epochs": epochs, "learning_rate": RATE, "batch_size": BATCH}
    line = ["audit", "notes.csv", "--holdout=test.csv", "--label=part", "--jobs=1", "--overwrite"]
    line += ["--model", f"model{epochs}", "--out", f"report{epochs}"]
    line += [f"--param={name}={value}" for name, value in settings.items()]
    before = sum(os.times()[2:4])
    code = subprocess.run([sys.executable, "-m", "leakgauge", *line], cwd=work, check=False)
    if code.returncode not in (0, 1, 3):
        sys.exit(code.returncode)
    report = json.loads((work / f"report{epochs}/report.json").read_text())
    copies, spent = report["provenance"]["references"]["trained"], sum(os.times()[2:4]) - before
    print(f"{epochs} epochs: {report['verdict']}, {copies} references, {spent:.0f} CPU s")


if __name__ == "__main__":
    data, work = map(Path, sys.argv[1:3])
    work.mkdir(parents=True, exist_ok=True)
    table = sentences(data)
    table[:RECORDS].to_csv(work / "notes.csv", index=False)
    table[RECORDS:].to_csv(work / "test.csv", index=False)
    for epochs in map(int, sys.argv[3:] or EPOCHS):
        fine_tune(table[:RECORDS], epochs, work / f"model{epochs}")
        audit(work, epochs)
