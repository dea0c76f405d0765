"""Fine-tuning for the user, from start to finish."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from pydantic import JsonValue

from leakgauge.core.errors import InputError
from leakgauge.core.files import sha256_of
from leakgauge.core.findings import Caution, Finding, ReportData
from leakgauge.core.policy import Policy
from leakgauge.core.progress import Progress, Step
from leakgauge.core.provenance import environment
from leakgauge.core.seeds import stream
from leakgauge.data.texts import Corpus
from leakgauge.models.language import files, tuning
from leakgauge.models.language.loading import Stored
from leakgauge.models.language.model import LanguageModel
from leakgauge.models.language.reading import read
from leakgauge.models.neural.runtime import seeded
from leakgauge.privacy.accounting import Gaussian, Ledger, noise_for
from leakgauge.privacy.dpsgd.settings import Schedule, default_batch
from leakgauge.privacy.entropy import Entropy
from leakgauge.privacy.guarantee import COUNT_SHARE, METADATA_KEY, Guarantee, noisy_count
from leakgauge.privacy.spending import Account
from leakgauge.workflows.guarantee import guarantee_finding
from leakgauge.workflows.text.common import LIBRARIES, MAX_SCORED, of_corpus, teller, utility

_BATCH = 8
_RATE, _LORA_RATE = 1e-4, 1e-3
_MOST_TESTED = 200


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The settings of a run. `batch_size` and `learning_rate` have defaults that depend on it."""

    epochs: int
    batch_size: int | None
    learning_rate: float | None
    max_tokens: int
    lora: int | None
    dedupe: bool
    epsilon: float | None
    delta: float | None
    clip: float | None
    seed: int
    device: str


def fine_tune(
    base: Stored,
    train: Corpus,
    holdout: Corpus | None,
    recipe: Recipe,
    out: Path,
    policy: Policy,
    progress: Progress,
) -> ReportData:
    if any((folder / files.ADAPTER).exists() for folder in (base.folder, out)):
        raise InputError(
            "--base or --out holds an adapter. Start from a whole model, and save to a folder "
            "without one."
        )
    tuning.check_unused(out)
    records = distinct(train.records) if recipe.dedupe else train.records
    count, batch, account = len(records), _BATCH, None
    if recipe.epsilon and recipe.delta:
        account = Account.open(out, "text train", epsilon=recipe.epsilon, delta=recipe.delta)
        account.include(base.folder)
        count = noisy_count(count, COUNT_SHARE * recipe.epsilon, Entropy())
        batch = default_batch(count)
    recipe = replace(
        recipe,
        batch_size=recipe.batch_size or batch,
        learning_rate=recipe.learning_rate or (_LORA_RATE if recipe.lora else _RATE),
    )
    progress(Step("Loading"))
    model = base.load(recipe.device, to_train=True)
    held = holdout.records if holdout else []
    chosen = stream(recipe.seed, "text holdout").permutation(len(held))[:_MOST_TESTED]
    tested = [held[at][:MAX_SCORED] for at in chosen]
    before = read(model, tested, teller(progress, "Scoring the base"))

    with seeded(recipe.seed):
        adapted = tuning.with_lora(model.network, recipe.lora) if recipe.lora else None
        steps, guarantee = _steps(model, records, count, recipe)
        tell = teller(progress, "Steps")
        for done, total in enumerate(steps, 1):
            tell(done, total)
    if adapted:
        model = replace(model, network=adapted.merge_and_unload())
    notes = {}
    if guarantee and account:
        account.settle(guarantee.epsilon)
        notes = {METADATA_KEY: guarantee.model_dump_json(), "run": account.run.id}
    tuning.save(model, out, notes)

    after = read(model, tested, teller(progress, "Scoring the model"))
    findings = {"guarantee": _guarantee(guarantee, recipe, account, policy)} if guarantee else {}
    provenance: dict[str, JsonValue] = {
        "model": {
            "name": base.name,
            "saved_as": tuning.WEIGHTS_FILE,
            "file_sha256": sha256_of(out / tuning.WEIGHTS_FILE),
        },
        "data": _of_data(train, holdout, count, private=bool(guarantee)),
        "settings": asdict(recipe),
    }
    unproven = Caution(
        code="no_guarantee",
        message="The model was trained without --epsilon, so nothing bounds what it remembers. "
        "Measure that with `leakgauge text audit`.",
    )
    return ReportData.of(
        f"Fine-tuning of {base.name}",
        findings | {"utility": utility(after, before, policy)},
        warnings=[] if guarantee else [unproven],
        provenance=provenance | environment(LIBRARIES),
    )


def _of_data(train: Corpus, holdout: Corpus | None, used: int, *, private: bool) -> JsonValue:
    """The report travels with the model, and a hash or an exact count would undo its guarantee."""
    if not private:
        return {"train": of_corpus(train), "holdout": of_corpus(holdout), "used": used}
    held: JsonValue = {"source": holdout.name} if holdout else None
    return {"train": {"source": train.name}, "holdout": held, "used": used}


def distinct(records: Sequence[str]) -> list[str]:
    """Each record once.

    Only exact copies go. If one of two spellings stood for both, removing it would put the other
    in its place, and that is two changes where DP allows for one.
    """
    return list(dict.fromkeys(records))


def _steps(
    model: LanguageModel, records: Sequence[str], units: int, recipe: Recipe
) -> tuple[Iterator[int], Guarantee | None]:
    """The steps to take, and what they prove. Under DP, `units` is the records' noisy count."""
    examples = tuning.Examples.of(model, records, recipe.max_tokens)
    batch, learning_rate = recipe.batch_size, recipe.learning_rate
    assert batch is not None
    assert learning_rate is not None
    if not (recipe.epsilon and recipe.delta and recipe.clip):
        return tuning.plain_steps(
            model, examples, epochs=recipe.epochs, batch=batch, rate=learning_rate, seed=recipe.seed
        ), None
    counted = Ledger(delta=recipe.delta, pure=COUNT_SHARE * recipe.epsilon)
    rate = min(batch / units, 1.0)
    steps = math.ceil(recipe.epochs / rate)
    noise = noise_for(recipe.epsilon, counted, rate=rate, steps=steps)
    ledger = counted.plus(entry := Gaussian(noise=noise, rate=rate, steps=steps))
    schedule = Schedule(entry=entry, clip=recipe.clip, learning_rate=learning_rate, units=units)
    guarantee = Guarantee(
        epsilon=ledger.epsilon(),
        ledger=ledger,
        units=units,
        public=("The base model and its tokenizer", "the settings"),
    )
    return tuning.private_steps(model, examples, schedule), guarantee


def _guarantee(
    guarantee: Guarantee, recipe: Recipe, account: Account | None, policy: Policy
) -> Finding:
    repeated = (
        "Exact copies were removed, but a secret that is in several different records is "
        if recipe.dedupe
        else "With --no-dedupe a repeated text, such as a canary, is several records, and so is "
    )
    caveats = [
        f"{repeated}protected far less than ε says. A long record is one unit, however many "
        "windows it is cut into.",
        "The usefulness is computed from --holdout without noise, so ε does not protect the "
        "records in that file.",
    ]
    return guarantee_finding(guarantee, policy, caveats=caveats, account=account)
