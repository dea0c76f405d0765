"""Labelled notes, and a BERT that is small enough to fine-tune in a test."""

import random

import numpy as np
import pandas as pd
import torch
from text import tiny
from transformers import (
    AutoModelForSequenceClassification,
    BertConfig,
    BertModel,
    BertTokenizer,
    Trainer,
    TrainingArguments,
)

LABELS = ["well", "ill"]
RARE = [a + b for a in tiny.WORDS for b in "aeiouy"]
ONE_EPOCH = {"num_train_epochs": 1, "per_device_train_batch_size": 64}


def tokenizer(extra=()):
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *LABELS, *RARE, *extra]
    return BertTokenizer(vocab={token: at for at, token in enumerate(tokens)})


def table(count, seed, *, noise=0.0):
    """Notes that hold their label as a word. In the share `noise`, the label is drawn anew."""
    generator, rows = random.Random(seed), []
    for at in range(count):
        said = generator.choice(LABELS)
        words = [said, *generator.choices(RARE, k=generator.randint(4, 7))]
        label = generator.choice(LABELS) if generator.random() < noise else said
        rows.append({"id": seed * 10_000 + at, "note": " ".join(words), "ward": "a", "y": label})
    return pd.DataFrame(rows)


def config(**settings):
    sizes = {
        "vocab_size": len(tokenizer()),
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "max_position_embeddings": 32,
        "hidden_dropout_prob": 0.0,
        "attention_probs_dropout_prob": 0.0,
        "initializer_range": 0.1,
    }
    return BertConfig(**sizes | settings)


def save_base(folder):
    torch.manual_seed(0)
    return tiny.save(folder, BertModel(config()), tokenizer())


def new_head(base, **settings):
    torch.manual_seed(1)
    settings = settings or {"id2label": dict(enumerate(LABELS))}
    return AutoModelForSequenceClassification.from_pretrained(base, **settings)


def fine_tune(network, notes, labels, folder, **arguments):
    """With the library's own Trainer, which is returned."""
    words = tokenizer()
    labels = [LABELS.index(y) if isinstance(y, str) else y for y in np.asarray(labels).tolist()]
    rows = [{**words(note), "label": y} for note, y in zip(notes, labels, strict=True)]
    quiet = {"use_cpu": True, "report_to": "none", "disable_tqdm": True, "save_strategy": "no"}
    given = TrainingArguments(str(folder), **quiet | arguments)
    trainer = Trainer(network, given, train_dataset=rows, processing_class=words)
    trainer.train()
    return trainer


def write_example(folder):
    """The files that the manual names. The model learns nothing, so no further copies train."""
    train = table(400, 1, noise=1)
    train.to_csv(folder / "notes.csv", index=False)
    table(400, 2, noise=1).to_csv(folder / "test_notes.csv", index=False)
    network = new_head(save_base(folder / "google-bert/bert-base-uncased"))
    fine_tune(network, train.note, train.y, folder / "triage", **ONE_EPOCH).save_model()
