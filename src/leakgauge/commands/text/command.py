"""`leakgauge text plant`, `text train` and `text audit`: their options and entries."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from leakgauge.commands.common import Arguments, command, showing_progress
from leakgauge.commands.options import Limits, Location
from leakgauge.commands.text.plant import (
    LANGUAGES,
    MAX_CANARIES,
    MAX_REPEATS,
    Planted,
    draw_canaries,
    plant_canaries,
    read_manifest,
)
from leakgauge.data.texts import TextSource, read_corpus
from leakgauge.dp.guarantee import check_delta, check_epsilon
from leakgauge.errors import InputError, quote, require
from leakgauge.report.policy import Policy
from leakgauge.report.result import Report
from leakgauge.runtime import validation
from leakgauge.runtime.parallel import limit_threads
from leakgauge.stats.epsilon import DELTA

_MOST_COUNTS = 20


def text_plant(
    corpus: TextSource,
    *,
    out: str | os.PathLike[str],
    repeats: str | Sequence[int] = "1,4,16,64",
    per_count: int = 4,
    controls: int = 20,
    format: str = "######",
    context: str | Sequence[str] = (),
    language: str = "en",
    field: str = "text",
    encoding: str | None = None,
    seed: int = 0,
) -> Planted:
    """Write a copy of a corpus with made-up secrets in it, and a manifest that lists them.

    Args:
        corpus: A text file with a record a line, a .jsonl file, or the records as strings.
        out: A folder for train.txt (or train.jsonl) and canaries.json.
        repeats: How often canaries are repeated.
        per_count: How many canaries are planted for each of `repeats`.
        controls: How many more are drawn in the same way and left out.
        format: The secret's: # is a digit, ? a capital letter, and anything else itself.
        context: Your own sentences, each with {name} in it and {secret} at its end.
        language: Of the built-in sentences and of the names: "en" or "zh".
        field: The key that holds the text, in JSON Lines.
        encoding: The corpus's, in place of the one inferred. The copy has the same.
        seed: Chooses where the lines go, and never the secrets.

    Returns:
        The paths of the two files, as `train` and `manifest`, and counts of what is in them.

    Raises:
        InputError: The corpus or a setting is wrong, or `out` already holds these files.
    """
    validation.running(seed)
    planted = _counts(repeats) * validation.whole("--per-count", per_count, 2, MAX_CANARIES)
    left_out = [0] * validation.whole("--controls", controls, 2, MAX_CANARIES)
    manifest = draw_canaries(
        planted + left_out,
        format,
        validation.one_of("--language", language, LANGUAGES),
        [context] if isinstance(context, str) else context,
    )
    records = read_corpus(corpus, "corpus", field=field, encoding=encoding)
    return plant_canaries(
        records, manifest, Path(out), encoding=records.encoding or "utf-8", seed=seed
    )


def _counts(repeats: str | Sequence[int]) -> list[int]:
    if isinstance(repeats, str):
        parts = re.findall(r"[^\s,，;]+", repeats)
        if not all(part.isdecimal() and len(part) < 10 for part in parts):
            raise InputError(f"--repeats {quote(repeats)} must be whole numbers, as in 1,4,16,64.")
        repeats = [*map(int, parts)]
    counts = {validation.whole("Each of --repeats", count, 1, MAX_REPEATS) for count in repeats}
    if not 0 < len(counts) <= _MOST_COUNTS:
        raise InputError(f"--repeats takes 1 to {_MOST_COUNTS} counts, as in 1,4,16,64.")
    return sorted(counts)


# The weights, and what transformers may save with a model and its tokenizer.
_FILES = (
    *("model.safetensors", "config.json", "generation_config.json", "chat_template.*"),
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("vocab.json", "vocab.txt", "merges.txt", "tokenizer.model", "spiece.model"),
)


@command("text train", writes=lambda _: _FILES)
def text_train(
    train: TextSource,
    holdout: TextSource | None = None,
    *,
    base: Location,
    out: Location,
    overwrite: bool = False,
    trust_pickle: bool = False,
    epochs: int = 2,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    max_tokens: int = 128,
    lora: int | None = None,
    dedupe: bool | None = None,
    epsilon: float | None = None,
    delta: float = 1e-5,
    clip: float | None = None,
    policy: Limits = None,
    field: str = "text",
    encoding: str | None = None,
    seed: int = 0,
    jobs: int | None = None,
    device: str = "cpu",
    quiet: bool = False,
) -> Report:
    """Fine-tune a causal language model, and save it in `out` with its tokenizer and a report.

    Args:
        train: A text file with a record a line, a .jsonl file, or the records as strings.
        holdout: Records to measure perplexity on. None are held out for you.
        base: The model to start from, as a folder or a hub name. It is taken as public.
        batch_size: 8 windows by default; with `epsilon`, about a sixteenth of the records.
        learning_rate: 1e-4 by default, or 1e-3 with `lora`.
        max_tokens: A longer record is cut into windows of this size.
        lora: Train adapters of this rank only. They are merged into the saved model.
        dedupe: Train on each record once, however often it is repeated. By default, only with
            `epsilon`.
        epsilon: Train by DP-SGD within this budget, with a record as the unit.
        delta: The chance that the bound does not hold.
        clip: The norm that a record's gradient is clipped to, 1 by default.
        seed: Orders the batches of plain training, and never feeds DP's noise or sampling.

    The other arguments are those of `text_audit`.

    Raises:
        InputError: The data, the model or a setting is wrong or ambiguous.
    """
    validation.running(seed, jobs)
    limits = Policy.load(policy)
    validation.whole("--epochs", epochs, 1, 10_000)
    validation.whole("--max-tokens", max_tokens, 8, 512)
    for flag, number, most in (("--batch-size", batch_size, 100_000), ("--lora", lora, 1024)):
        if number is not None:
            validation.whole(flag, number, 1, most)
    if learning_rate is not None:
        validation.positive("--learning-rate", learning_rate, 1)
    if epsilon is not None:
        epsilon, delta = check_epsilon(epsilon), check_delta(delta)
        clip = validation.positive("--clip", 1.0 if clip is None else clip)
    elif delta != DELTA or clip is not None:
        raise InputError("--delta and --clip need --epsilon.")
    records = read_corpus(train, "train", field=field, encoding=encoding)
    held = None
    if holdout is not None:
        held = read_corpus(holdout, "holdout", field=field, encoding=encoding)

    require("text", "torch", "transformers", "opacus")
    from leakgauge.commands.text.train import FineTuningConfig, fine_tune
    from leakgauge.models.hf.loading import ModelFolder, silence_transformers

    recipe = FineTuningConfig(
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        max_tokens=max_tokens,
        lora=lora,
        dedupe=epsilon is not None if dedupe is None else dedupe,
        epsilon=epsilon,
        delta=None if epsilon is None else delta,
        clip=clip,
        seed=seed,
        device=device,
    )
    with showing_progress(quiet=quiet) as progress, limit_threads(jobs), silence_transformers():
        start = ModelFolder.find(base, "--base", trust_pickle=trust_pickle)
        report = fine_tune(start, records, held, recipe, Path(out), limits, progress)
    return Report(report)


def _tables(arguments: Arguments) -> list[str]:
    tables = ["records.csv", "samples.csv", *(["canaries.csv"] if arguments["canaries"] else [])]
    return tables if arguments["include_records"] else []


@command("text audit", writes=_tables)
def text_audit(
    model: Location,
    train: TextSource,
    holdout: TextSource | None = None,
    *,
    base: Location | None = None,
    canaries: Location | None = None,
    trust_pickle: bool = False,
    records: int = 1000,
    samples: int = 100,
    exact: bool = False,
    prior: float = 0.01,
    policy: Limits = None,
    include_records: bool = False,
    field: str = "text",
    encoding: str | None = None,
    seed: int = 0,
    jobs: int | None = None,
    device: str = "cpu",
    quiet: bool = False,
    out: Location | None = None,
    overwrite: bool = False,
) -> Report:
    """Find out whether a fine-tuned causal language model gives its training text back.

    Without `holdout`, `base` or `canaries` the audit can fail a model, and cannot pass one.

    Args:
        model: A folder or a hub name, of a whole model or a LoRA adapter. No code of its is run.
        train: What it was trained on: a text file with a record a line, a .jsonl file, or strings.
        holdout: Records of the same kind that it was not trained on.
        base: The model before fine-tuning. For an adapter, the one that it names is the default.
        canaries: The manifest that `text_plant` wrote.
        trust_pickle: Load weights that are not in safetensors.
        records: The most that are scored from each set.
        samples: How many texts are drawn without a prompt.
        exact: Rank every secret exactly, for formats of up to a million, however long it takes.
        prior: The share of those checked who are members.
        include_records: Also write the secrets, the texts and their scores.
        field: The key that holds the text, in JSON Lines.

    The other arguments are those of `audit`.

    Raises:
        InputError: The data, the model or a setting is wrong or ambiguous.
    """
    validation.running(seed, jobs)
    validation.whole("--records", records, 1, 1_000_000)
    validation.whole("--samples", samples, 1, 100_000)
    validation.fraction("--prior", prior)
    limits = Policy.load(policy)
    manifest = None if canaries is None else read_manifest(Path(canaries))
    members = read_corpus(train, "train", field=field, encoding=encoding)
    held = None
    if holdout is not None:
        held = read_corpus(holdout, "holdout", field=field, encoding=encoding)

    require("text", "torch", "transformers")
    from leakgauge.commands.text.audit import run_text_audit
    from leakgauge.commands.text.shared import TextAuditSettings
    from leakgauge.models.hf.loading import ModelFolder, silence_transformers

    with showing_progress(quiet=quiet) as progress, limit_threads(jobs), silence_transformers():
        start = (
            None if base is None else ModelFolder.find(base, "--base", trust_pickle=trust_pickle)
        )
        tuned = ModelFolder.find(model, "--model", trust_pickle=trust_pickle, base=start)
        settings = TextAuditSettings(
            records=records,
            samples=samples,
            exact=exact,
            prior=prior,
            policy=limits,
            include_records=include_records,
            seed=seed,
            device=device,
            progress=progress,
        )
        report, tables = run_text_audit(
            tuned, start or tuned.adapter_base, members, held, manifest, settings
        )
    return Report(report, tables)
