"""`leakgauge.text_audit`."""

from pathlib import Path

from leakgauge.api.common import Arguments, Limits, Location, command, showing_progress
from leakgauge.api.report import Report
from leakgauge.core import checks
from leakgauge.core.errors import require
from leakgauge.core.policy import Policy
from leakgauge.core.threads import threads
from leakgauge.data.texts import TextSource, read_corpus
from leakgauge.workflows.text.manifest import read_manifest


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
    checks.running(seed, jobs)
    checks.whole("--records", records, 1, 1_000_000)
    checks.whole("--samples", samples, 1, 100_000)
    checks.fraction("--prior", prior)
    limits = Policy.load(policy)
    manifest = None if canaries is None else read_manifest(Path(canaries))
    members = read_corpus(train, "train", field=field, encoding=encoding)
    held = None
    if holdout is not None:
        held = read_corpus(holdout, "holdout", field=field, encoding=encoding)

    require("text", "torch", "transformers")
    from leakgauge.models.language.loading import Stored, hushed
    from leakgauge.workflows.text.audit import run_audit
    from leakgauge.workflows.text.common import Settings

    with showing_progress(quiet=quiet) as progress, threads(jobs), hushed():
        start = None if base is None else Stored.find(base, "--base", trust_pickle=trust_pickle)
        tuned = Stored.find(model, "--model", trust_pickle=trust_pickle, base=start)
        settings = Settings(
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
        report, tables = run_audit(
            tuned, start or tuned.adapter_base, members, held, manifest, settings
        )
    return Report(report, tables)
