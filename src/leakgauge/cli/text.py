"""`leakgauge text`."""

from pathlib import Path
from typing import Annotated

import typer

import leakgauge
from leakgauge.cli import options as common
from leakgauge.cli.options import option
from leakgauge.cli.output import run
from leakgauge.errors import printable

text = typer.Typer(
    help="Find out whether a fine-tuned language model gives its training text back.",
    no_args_is_help=True,
)

Corpus = Annotated[Path, typer.Argument(help="Plain text with a record a line, or .jsonl.")]
Field = Annotated[str, option("Files", "The key that holds the text, in JSON Lines.", "KEY")]
Holdout = Annotated[
    Path | None, option("Data", "Records of the same kind that were not trained on.", "FILE")
]
TrustPickle = Annotated[
    bool, option("Model", "Load .bin weights, which can run any code.", None, "--trust-pickle")
]


@text.command()
def plant(
    corpus: Corpus,
    *,
    repeats: Annotated[str, option("Canaries", "How often they repeat.", "N,N,…")] = "1,4,16,64",
    per_count: Annotated[int, option("Canaries", "How many for each repeat count.", "N")] = 4,
    controls: Annotated[int, option("Canaries", "How many more are drawn and left out.", "N")] = 20,
    format: Annotated[
        str, option("Canaries", "The secret's: `#` is a digit, `?` a capital letter.", "PATTERN")
    ] = "######",
    context: Annotated[
        list[str] | None,
        option("Canaries", "Your own, with {name} and a final {secret}. Repeatable.", "SENTENCE"),
    ] = None,
    language: Annotated[str, option("Canaries", "en or zh.", "CODE")] = "en",
    out: Annotated[
        Path, option("Files", "The folder for the new corpus and canaries.json.", "DIR")
    ] = Path("planted"),
    field: Field = "text",
    encoding: common.Encoding = None,
    seed: Annotated[int, option("Running", "Places the lines. Never draws a secret.", "N")] = 0,
) -> None:
    """Copy a corpus with made-up secrets in it, to look for after training.

    `leakgauge text plant notes.txt --repeats 1,4,16,64 --out planted/`
    """
    made = leakgauge.text_plant(**{k: v for k, v in locals().items() if v is not None})
    typer.echo(
        f"Planted {made.canaries:,} canaries on {made.lines_added:,} lines among {made.records:,} "
        f"records, and left out {made.controls:,} controls.\n"
        f"Train on: {printable(str(made.train))}\n"
        f"Keep for the audit, and out of training: {printable(str(made.manifest))}"
    )


@text.command()
def train(
    train: Corpus,
    *,
    holdout: Holdout = None,
    base: Annotated[
        str, option("Model", "The folder or hub name to start from.", "MODEL", "--base", "--model")
    ],
    trust_pickle: TrustPickle = False,
    epochs: Annotated[int, option("Training", "Passes over the records.", "N")] = 2,
    batch_size: Annotated[
        int | None, option("Training", "8, or with --epsilon a sixteenth of the records.", "N")
    ] = None,
    learning_rate: Annotated[
        float | None, option("Training", "0.0001, or 0.001 with --lora.", "RATE")
    ] = None,
    max_tokens: Annotated[int, option("Training", "Cut longer records into windows.", "N")] = 128,
    lora: Annotated[int | None, option("Training", "Train only LoRA adapters.", "RANK")] = None,
    dedupe: Annotated[
        bool | None,
        option(
            "Privacy", "Remove duplicate records, as --epsilon does.", None, "--dedupe/--no-dedupe"
        ),
    ] = None,
    epsilon: Annotated[
        float | None, option("Privacy", "The budget. Without it, training is not private.", "ε")
    ] = None,
    delta: common.Delta = 1e-5,
    clip: Annotated[
        float | None, option("Privacy", "The norm that gradients are clipped to (1).", "NORM")
    ] = None,
    policy: common.Policy = None,
    out: Annotated[
        Path, option("Report", "The folder for the model and the report.", "DIR")
    ] = Path("tuned"),
    overwrite: common.Overwrite = False,
    field: Field = "text",
    encoding: common.Encoding = None,
    seed: common.Seed = 0,
    jobs: common.Jobs = None,
    device: common.Device = "cpu",
    quiet: common.Quiet = False,
) -> None:
    """Fine-tune a causal language model: plainly, without duplicates, or with DP.

    `leakgauge text train planted/train.txt --base distilbert/distilgpt2 --out tuned/`
    """
    run(leakgauge.text_train, locals())


@text.command()
def audit(
    *,
    model: Annotated[str, option("Model", "A folder or hub name; may be a LoRA adapter.", "MODEL")],
    base: Annotated[str | None, option("Model", "The model before fine-tuning.", "MODEL")] = None,
    trust_pickle: TrustPickle = False,
    train: Annotated[Path, option("Data", "The records that it was trained on.", "FILE")],
    holdout: Holdout = None,
    canaries: Annotated[
        Path | None, option("Data", "The manifest from `text plant`.", "FILE.json")
    ] = None,
    records: Annotated[int, option("Attack", "The most to score from each set.", "N")] = 1000,
    samples: Annotated[int, option("Attack", "Texts to draw without a prompt.", "N")] = 100,
    exact: Annotated[
        bool, option("Attack", "Also rank unexposed canaries exactly. Slow.", None, "--exact")
    ] = False,
    prior: Annotated[
        float, option("Attack", "The share of those checked who are members.", "SHARE")
    ] = 0.01,
    policy: common.Policy = None,
    out: common.Out = Path("leakgauge-report"),
    overwrite: common.Overwrite = False,
    include_records: Annotated[
        bool,
        option(
            "Report", "Also write secrets, texts and scores, as CSV.", None, "--include-records"
        ),
    ] = False,
    field: Field = "text",
    encoding: common.Encoding = None,
    seed: common.Seed = 0,
    jobs: common.Jobs = None,
    device: common.Device = "cpu",
    quiet: common.Quiet = False,
) -> None:
    """Look for canaries, verbatim text and membership in a fine-tuned model.

    `leakgauge text audit --model ./tuned --base distilbert/distilgpt2 --train planted/train.txt
    --holdout held.txt --canaries planted/canaries.json --out r/`
    """
    run(leakgauge.text_audit, locals())
