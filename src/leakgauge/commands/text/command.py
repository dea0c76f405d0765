"""`leakgauge text plant`, `text train` and `text audit`: memorisation in language models."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from leakgauge.commands.context import RunContext
from leakgauge.commands.groups import (
    BASE_MODEL,
    CANARIES,
    HOLDOUT,
    MODEL,
    TRAIN,
    DeviceOptions,
    PriorOptions,
    PrivacyOptions,
    RecordsOptions,
    ReportOptions,
    SeedOptions,
    TableOptions,
    TrustOptions,
)
from leakgauge.commands.kernel import command
from leakgauge.commands.options import (
    Location,
    Names,
    Options,
    option,
    positional,
    required,
    same_as,
)
from leakgauge.errors import InputError, printable, quote, require
from leakgauge.runtime import validation

if TYPE_CHECKING:
    from leakgauge.commands.text.plant import Planted
    from leakgauge.data.texts import Corpus, TextSource
    from leakgauge.report.result import Report

_MOST_COUNTS = 20
_CORPUS = "Plain text with a record a line, or .jsonl."
_CORPUS_DOC = "A text file with a record a line, a .jsonl file, or the records as strings."


class CorpusOptions(Options):
    """How to read a file of texts."""

    field: str = option(
        "text",
        "The key that holds the text, in JSON Lines.",
        panel="Files",
        metavar="KEY",
        section="data",
    )
    encoding: str | None = same_as(TableOptions)

    def read(self, source: TextSource, role: str) -> Corpus:
        """Read a corpus, which errors call `role`."""
        from leakgauge.data.texts import read_corpus

        return read_corpus(source, role, field=self.field, encoding=self.encoding)


class PlantOptions(CorpusOptions):
    """The options of `text plant`."""

    corpus: TextSource = positional(_CORPUS, doc=_CORPUS_DOC, kw_only=False, like=TRAIN)
    repeats: str | Sequence[int] = option(
        "1,4,16,64", "How often they repeat.", panel="Canaries", metavar="N,N,…", repeatable=False
    )
    per_count: int = option(4, "How many for each repeat count.", panel="Canaries", metavar="N")
    controls: int = option(
        20, "How many more are drawn and left out.", panel="Canaries", metavar="N"
    )
    format: str = option(
        "######",
        "The secret's: `#` is a digit, `?` a capital letter.",
        panel="Canaries",
        metavar="PATTERN",
    )
    context: Names = option(
        (),
        "A sentence of your own, with {name} and a final {secret}.",
        panel="Canaries",
        metavar="SENTENCE",
    )
    language: str = option(
        "en", "Of the built-in sentences and names: en or zh.", panel="Canaries", metavar="CODE"
    )
    out: Location = required(
        "The folder for the new corpus and canaries.json.",
        panel="Files",
        metavar="DIR",
        file="output",
        shell_default="planted",
    )
    seed: int = same_as(SeedOptions, help="Places the lines. Never draws a secret.")


def _what_was_planted(_: PlantOptions, made: Planted) -> str:
    return (
        f"Planted {made.canaries:,} canaries on {made.lines_added:,} lines among {made.records:,} "
        f"records, and left out {made.controls:,} controls.\n"
        f"Train on: {printable(str(made.train))}\n"
        f"Keep for the audit, and out of training: {printable(str(made.manifest))}"
    )


@command(
    "text plant",
    PlantOptions,
    panel="Measure leakage",
    summary="Copy a corpus with made-up secrets (canaries) in it, to look for after training.",
    examples=["leakgauge text plant notes.txt --repeats 1,4,16,64 --out planted/"],
    show=_what_was_planted,
)
def text_plant(options: PlantOptions, run: RunContext) -> Planted:
    """Write a copy of a corpus with made-up secrets in it, and a manifest that lists them.

    Returns:
        The paths of the two files, as `train` and `manifest`, and counts of what is in them.

    Raises:
        InputError: The corpus or a setting is wrong, or `out` already holds these files.
    """
    from leakgauge.commands.text import plant

    counts = _repeat_counts(options.repeats, plant.MAX_REPEATS)
    planted = counts * validation.whole("--per-count", options.per_count, 2, plant.MAX_CANARIES)
    left_out = [0] * validation.whole("--controls", options.controls, 2, plant.MAX_CANARIES)
    language = validation.one_of("--language", options.language, plant.LANGUAGES)
    manifest = plant.draw_canaries(planted + left_out, options.format, language, options.context)
    corpus = options.read(options.corpus, "corpus")
    return plant.plant_canaries(
        corpus, manifest, Path(options.out), encoding=corpus.encoding or "utf-8", seed=options.seed
    )


def _repeat_counts(repeats: str | Sequence[int], most: int) -> list[int]:
    if isinstance(repeats, str):
        parts = re.findall(r"[^\s,，;]+", repeats)
        if not all(part.isdecimal() and len(part) < 10 for part in parts):
            raise InputError(f"--repeats {quote(repeats)} must be whole numbers, as in 1,4,16,64.")
        repeats = [*map(int, parts)]
    counts = {validation.whole("Each of --repeats", count, 1, most) for count in repeats}
    if not 0 < len(counts) <= _MOST_COUNTS:
        raise InputError(f"--repeats takes 1 to {_MOST_COUNTS} counts, as in 1,4,16,64.")
    return sorted(counts)


class FineTuneOptions(CorpusOptions, ReportOptions, DeviceOptions):
    """The options of `text train`."""

    train: TextSource = positional(_CORPUS, doc=_CORPUS_DOC, kw_only=False, like=TRAIN)
    holdout: TextSource | None = positional(
        "Records to measure perplexity on. None are held out for you.",
        kw_only=False,
        default=None,
        like=HOLDOUT,
    )
    base: Location = required(
        "The folder or hub name to start from. It is taken as public.",
        like=BASE_MODEL,
        flags=("--base", "--model"),
    )
    trust_pickle: bool = same_as(TrustOptions, help="Load .bin weights, which can run any code.")
    epochs: int = option(
        2,
        "Passes over the records.",
        within=(1, 10_000),
        recorded=True,
        panel="Training",
        metavar="N",
    )
    batch_size: int | None = option(
        None,
        "8, or with --epsilon a sixteenth of the records.",
        within=(1, 100_000),
        recorded=True,
        panel="Training",
        metavar="N",
    )
    learning_rate: float | None = option(
        None,
        "0.0001, or 0.001 with --lora.",
        panel="Training",
        metavar="RATE",
        check=partial(validation.positive, high=1),
        recorded=True,
    )
    max_tokens: int = option(
        128,
        "Cut longer records into windows.",
        within=(8, 512),
        recorded=True,
        panel="Training",
        metavar="N",
    )
    lora: int | None = option(
        None,
        "Train only LoRA adapters, and merge them into the saved model.",
        panel="Training",
        metavar="RANK",
        within=(1, 1024),
        recorded=True,
    )
    dedupe: bool | None = option(
        None, "Remove duplicate records, as --epsilon does.", panel="Privacy", recorded=True
    )
    epsilon: float | None = same_as(PrivacyOptions, recorded=True)
    delta: float = same_as(PrivacyOptions, recorded=True)
    clip: float | None = same_as(
        PrivacyOptions,
        help="The norm that gradients are clipped to (1).",
        check=validation.positive,
        recorded=True,
    )
    out: Location = required(
        "The folder for the model and the report.", like=ReportOptions, shell_default="tuned"
    )
    seed: int = same_as(
        SeedOptions, help="Orders plain training. Never DP's noise or sampling.", recorded=True
    )
    device: str = same_as(DeviceOptions, recorded=True)

    def validate(self) -> None:
        from leakgauge.dp.guarantee import check_delta, check_epsilon

        super().validate()
        self.check_needs("epsilon", ["delta", "clip"])
        if self.epsilon is not None:
            check_epsilon(self.epsilon)
            check_delta(self.delta)


# The weights, and what transformers may save with a model and its tokenizer.
_MODEL_FILES = (
    *("model.safetensors", "config.json", "generation_config.json", "chat_template.*"),
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("vocab.json", "vocab.txt", "merges.txt", "tokenizer.model", "spiece.model"),
)


@command(
    "text train",
    FineTuneOptions,
    panel="Measure leakage",
    summary="Fine-tune a causal language model: plainly, without duplicates, or with DP.",
    examples=["leakgauge text train planted/train.txt --base distilbert/distilgpt2 --out tuned/"],
    writes=lambda _: _MODEL_FILES,
)
def text_train(options: FineTuneOptions, run: RunContext) -> Report:
    """Fine-tune a causal language model, and save it in `out` with its tokenizer and a report.

    Raises:
        InputError: The data, the model or a setting is wrong or ambiguous.
    """
    policy, train = run.policy, options.read(options.train, "train")
    holdout = None if options.holdout is None else options.read(options.holdout, "holdout")
    require("text", "torch", "transformers", "opacus")
    from leakgauge.commands.text.train import fine_tune
    from leakgauge.models.hf.loading import ModelFolder, silence_transformers
    from leakgauge.report.result import Report
    from leakgauge.runtime.parallel import limit_threads

    with limit_threads(options.jobs), silence_transformers():
        base = ModelFolder.find(options.base, "--base", trust_pickle=options.trust_pickle)
        return Report(fine_tune(base, train, holdout, options, policy, run.progress))


class TextAuditOptions(CorpusOptions, RecordsOptions, DeviceOptions):
    """The options of `text audit`."""

    model: Location = positional(
        "A folder or hub name; may be a LoRA adapter. No code of its is run.",
        kw_only=False,
        like=MODEL,
    )
    train: TextSource = positional(
        "The records that it was trained on.", doc=_CORPUS_DOC, kw_only=False, like=HOLDOUT
    )
    holdout: TextSource | None = positional(
        "Records of the same kind that were not trained on.",
        kw_only=False,
        default=None,
        like=HOLDOUT,
    )
    base: Location | None = option(
        None, "The model before fine-tuning. An adapter names its own.", **BASE_MODEL
    )
    trust_pickle: bool = same_as(FineTuneOptions)
    canaries: Location | None = option(None, "The manifest from `text plant`.", **CANARIES)
    records: int = option(
        1000,
        "The most to score from each set.",
        panel="Attack",
        metavar="N",
        within=(1, 1_000_000),
        recorded=True,
    )
    samples: int = option(
        100,
        "Texts to draw without a prompt.",
        panel="Attack",
        metavar="N",
        within=(1, 100_000),
        recorded=True,
    )
    exact: bool = option(
        False,
        "Also rank unexposed canaries exactly, for formats of up to a million. Slow.",
        panel="Attack",
        recorded=True,
    )
    prior: float = same_as(PriorOptions, recorded=True)
    include_records: bool = same_as(
        RecordsOptions, help="Also write secrets, texts and scores, as CSV."
    )
    device: str = same_as(DeviceOptions, recorded=True)


def _record_tables(options: TextAuditOptions) -> list[str]:
    tables = ["records.csv", "samples.csv", *(["canaries.csv"] if options.canaries else [])]
    return tables if options.include_records else []


@command(
    "text audit",
    TextAuditOptions,
    panel="Measure leakage",
    summary="Look for canaries, verbatim text and membership in a fine-tuned model.",
    examples=[
        "leakgauge text audit --model ./tuned --base distilbert/distilgpt2 --train "
        "planted/train.txt --holdout held.txt --canaries planted/canaries.json --out r/"
    ],
    writes=_record_tables,
    section="text",
)
def text_audit(options: TextAuditOptions, run: RunContext) -> Report:
    """Find out whether a fine-tuned causal language model gives its training text back.

    Without `holdout`, `base` or `canaries` the audit can fail a model, and cannot pass one.

    Raises:
        InputError: The data, the model or a setting is wrong or ambiguous.
    """
    from leakgauge.commands.text.plant import read_manifest

    policy = run.policy
    manifest = None if options.canaries is None else read_manifest(Path(options.canaries))
    train = options.read(options.train, "train")
    holdout = None if options.holdout is None else options.read(options.holdout, "holdout")
    require("text", "torch", "transformers")
    from leakgauge.commands.text.audit import run_text_audit
    from leakgauge.commands.text.shared import TextAuditSettings
    from leakgauge.models.hf.loading import ModelFolder, silence_transformers
    from leakgauge.report.result import Report
    from leakgauge.runtime.parallel import limit_threads

    find = partial(ModelFolder.find, trust_pickle=options.trust_pickle)
    settings = TextAuditSettings(options=options, policy=policy, progress=run.progress)
    with limit_threads(options.jobs), silence_transformers():
        base = None if options.base is None else find(options.base, "--base")
        tuned = find(options.model, "--model", base=base)
        base = base or tuned.adapter_base
        return Report(*run_text_audit(tuned, base, train, holdout, manifest, settings))
