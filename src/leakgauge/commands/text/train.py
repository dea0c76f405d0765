"""`text train`: fine-tune a language model, plainly or by DP-SGD, save it and report on it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import JsonValue

from leakgauge.commands.shared.guarantee import guarantee_finding
from leakgauge.commands.text.command import FineTuneOptions
from leakgauge.commands.text.shared import (
    LIBRARIES,
    MAX_SCORED,
    corpus_provenance,
    perplexity_finding,
    progress_counter,
)
from leakgauge.data.texts import Corpus
from leakgauge.dp.accounting import GaussianEvent, Ledger, calibrate_noise
from leakgauge.dp.dpsgd.schedule import DpSgdSchedule, default_batch
from leakgauge.dp.entropy import Entropy
from leakgauge.dp.guarantee import COUNT_SHARE, GUARANTEE_KEY, Guarantee, noisy_count
from leakgauge.dp.spending import SpendingAccount
from leakgauge.errors import InputError
from leakgauge.messages import Message
from leakgauge.models.hf import files, finetuning
from leakgauge.models.hf.loading import ModelFolder
from leakgauge.models.hf.model import LanguageModel, score_tokens
from leakgauge.models.torch.runtime import seed_torch
from leakgauge.report.policy import Policy
from leakgauge.report.schema import Finding, ReportData, ReportWarning
from leakgauge.runtime.files import sha256_of
from leakgauge.runtime.progress import Progress, ProgressStep
from leakgauge.runtime.versions import environment
from leakgauge.stats.seeds import stream

_BATCH = 8
_RATE, _LORA_RATE = 1e-4, 1e-3
_MOST_TESTED = 200


def fine_tune(
    base: ModelFolder,
    train: Corpus,
    holdout: Corpus | None,
    options: FineTuneOptions,
    policy: Policy,
    progress: Progress,
) -> ReportData:
    """Fine-tune `base` on `train`, save it in the output folder, and report on it."""
    out, private = Path(options.out), options.epsilon is not None
    options = replace(
        options,
        dedupe=private if options.dedupe is None else options.dedupe,
        clip=(options.clip or 1.0) if private else None,
    )
    if any((folder / files.ADAPTER).exists() for folder in (base.folder, out)):
        raise InputError(
            "--base or --out holds an adapter. Start from a whole model, and save to a folder "
            "without one."
        )
    finetuning.refuse_other_weights(out)
    records = deduplicate(train.records) if options.dedupe else train.records
    count, batch, account = len(records), _BATCH, None
    if options.epsilon:
        account = SpendingAccount.open(
            out, "text train", epsilon=options.epsilon, delta=options.delta
        )
        account.include(base.folder)
        count = noisy_count(count, COUNT_SHARE * options.epsilon, Entropy())
        batch = default_batch(count)
    options = replace(
        options,
        batch_size=options.batch_size or batch,
        learning_rate=options.learning_rate or (_LORA_RATE if options.lora else _RATE),
    )
    progress(ProgressStep("Loading"))
    model = base.load(options.device, to_train=True)
    held = holdout.records if holdout else []
    chosen = stream(options.seed, "text holdout").permutation(len(held))[:_MOST_TESTED]
    tested = [held[at][:MAX_SCORED] for at in chosen]
    before = score_tokens(model, tested, progress_counter(progress, "Scoring the base"))

    with seed_torch(options.seed):
        adapted = finetuning.with_lora(model.network, options.lora) if options.lora else None
        steps, guarantee = _training_steps(model, records, count, options)
        tell = progress_counter(progress, "Steps")
        for done, total in enumerate(steps, 1):
            tell(done, total)
    if adapted:
        model = replace(model, network=adapted.merge_and_unload())
    notes = {}
    if guarantee and account:
        account.settle(guarantee.epsilon)
        notes = {GUARANTEE_KEY: guarantee.model_dump_json(), "run": account.run.id}
    finetuning.save(model, out, notes)

    after = score_tokens(model, tested, progress_counter(progress, "Scoring the model"))
    findings = (
        {"guarantee": _guarantee_finding(guarantee, options, account, policy)} if guarantee else {}
    )
    provenance: dict[str, JsonValue] = {
        "model": {
            "name": base.name,
            "saved_as": finetuning.WEIGHTS_FILE,
            "file_sha256": sha256_of(out / finetuning.WEIGHTS_FILE),
        },
        "data": _data_provenance(train, holdout, count, private=bool(guarantee)),
        "settings": options.provenance() | ({} if private else {"delta": None}),
    }
    unproven = ReportWarning(
        code="no_guarantee",
        message=Message("text.train.no_guarantee"),
    )
    return ReportData.of(
        Message("text.train.title", model=base.name),
        findings | {"utility": perplexity_finding(after, before, policy)},
        warnings=[] if guarantee else [unproven],
        provenance=provenance | environment(LIBRARIES),
    )


def _data_provenance(
    train: Corpus, holdout: Corpus | None, used: int, *, private: bool
) -> JsonValue:
    """Describe the data for the report, without hashes or exact counts under DP.

    The report travels with the model, and either would undo its guarantee.
    """
    if not private:
        return {
            "train": corpus_provenance(train),
            "holdout": corpus_provenance(holdout),
            "used": used,
        }
    held: JsonValue = {"source": holdout.name} if holdout else None
    return {"train": {"source": train.name}, "holdout": held, "used": used}


def deduplicate(records: Sequence[str]) -> list[str]:
    """Return the records without their exact copies.

    Only exact copies go. If one of two spellings stood for both, removing it would put the other
    in its place, and that is two changes where DP allows for one.
    """
    return list(dict.fromkeys(records))


def _training_steps(
    model: LanguageModel, records: Sequence[str], units: int, options: FineTuneOptions
) -> tuple[Iterator[int], Guarantee | None]:
    """Return the training steps and any guarantee. Under DP, `units` is the noisy record count."""
    examples = finetuning.TrainingWindows.of(model, records, options.max_tokens)
    batch, learning_rate = options.batch_size, options.learning_rate
    assert batch is not None
    assert learning_rate is not None
    if not (options.epsilon and options.clip):
        return finetuning.plain_steps(
            model,
            examples,
            epochs=options.epochs,
            batch=batch,
            rate=learning_rate,
            seed=options.seed,
        ), None
    counted = Ledger(delta=options.delta, pure=COUNT_SHARE * options.epsilon)
    rate = min(batch / units, 1.0)
    steps = math.ceil(options.epochs / rate)
    noise = calibrate_noise(options.epsilon, counted, rate=rate, steps=steps)
    ledger = counted.plus(entry := GaussianEvent(noise=noise, rate=rate, steps=steps))
    schedule = DpSgdSchedule(
        entry=entry, clip=options.clip, learning_rate=learning_rate, units=units
    )
    guarantee = Guarantee(
        epsilon=ledger.epsilon(),
        ledger=ledger,
        units=units,
        public=(Message("text.train.public_base"), Message("train.public.settings")),
    )
    return finetuning.private_steps(model, examples, schedule), guarantee


def _guarantee_finding(
    guarantee: Guarantee, options: FineTuneOptions, account: SpendingAccount | None, policy: Policy
) -> Finding:
    caveats = [
        Message(
            "text.train.caveat.deduplicated" if options.dedupe else "text.train.caveat.repeats"
        ),
        Message("text.train.caveat.holdout"),
    ]
    return guarantee_finding(guarantee, policy, caveats=caveats, account=account)
