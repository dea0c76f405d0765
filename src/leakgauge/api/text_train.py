"""`leakgauge.text_train`."""

from pathlib import Path

from leakgauge.api.common import Limits, Location, command, showing_progress
from leakgauge.api.report import Report
from leakgauge.core import checks
from leakgauge.core.epsilon import DELTA
from leakgauge.core.errors import InputError, require
from leakgauge.core.policy import Policy
from leakgauge.core.threads import threads
from leakgauge.data.texts import TextSource, read_corpus
from leakgauge.privacy.guarantee import checked_delta, checked_epsilon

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
    checks.running(seed, jobs)
    limits = Policy.load(policy)
    checks.whole("--epochs", epochs, 1, 10_000)
    checks.whole("--max-tokens", max_tokens, 8, 512)
    for flag, number, most in (("--batch-size", batch_size, 100_000), ("--lora", lora, 1024)):
        if number is not None:
            checks.whole(flag, number, 1, most)
    if learning_rate is not None:
        checks.positive("--learning-rate", learning_rate, 1)
    if epsilon is not None:
        epsilon, delta = checked_epsilon(epsilon), checked_delta(delta)
        clip = checks.positive("--clip", 1.0 if clip is None else clip)
    elif delta != DELTA or clip is not None:
        raise InputError("--delta and --clip need --epsilon.")
    records = read_corpus(train, "train", field=field, encoding=encoding)
    held = None
    if holdout is not None:
        held = read_corpus(holdout, "holdout", field=field, encoding=encoding)

    require("text", "torch", "transformers", "opacus")
    from leakgauge.models.language.loading import Stored, hushed
    from leakgauge.workflows.text.train import Recipe, fine_tune

    recipe = Recipe(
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
    with showing_progress(quiet=quiet) as progress, threads(jobs), hushed():
        start = Stored.find(base, "--base", trust_pickle=trust_pickle)
        report = fine_tune(start, records, held, recipe, Path(out), limits, progress)
    return Report(report)
