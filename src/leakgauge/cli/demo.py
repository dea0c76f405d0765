"""`leakgauge demo`."""

from importlib.resources import as_file, files
from pathlib import Path
from typing import Any

import typer

import leakgauge
from leakgauge.cli import options as common
from leakgauge.cli.output import show

_LABEL = "saw_doctor"


def demo(
    out: common.Out = Path("leakgauge-demo"),
    overwrite: common.Overwrite = False,
    seed: common.Seed = 0,
    jobs: common.Jobs = None,
) -> None:
    """Audit a leaky model and export a repaired one, on real health data.

    `leakgauge demo --out demo/`
    """
    typer.echo(
        "The RAND Health Insurance Experiment: will a person see a doctor this year?\n"
        "Each model is trained on half of the people, and an attacker who gets its file tries to "
        "tell which half."
    )
    # `leakgauge --help` must not wait for pandas.
    import pandas as pd

    with as_file(files("leakgauge.data") / "rand.csv") as table:
        people = pd.read_csv(table)
    train = people.sample(frac=0.5, random_state=0)
    sets = train, people.drop(train.index)
    options: dict[str, Any] = {"label": _LABEL, "seed": seed, "jobs": jobs}
    lines = []
    for folder, title, param, command in (
        ("default-forest", "A random forest with default settings", {}, leakgauge.audit),
        (
            "repaired-forest",
            "The same forest with min_samples_leaf=100, exported",
            {"min_samples_leaf": 100},
            leakgauge.export,
        ),
    ):
        typer.secho(f"\n== {title} ==\n", bold=True)
        model = leakgauge.train("forest", *sets, param=param, quiet=True, **options).model
        report = command(
            model, *sets, by="female", out=out / folder, overwrite=overwrite, **options
        )
        show(report, out / folder)
        lines.append(f"{folder:<20}{report.verdict!s:<14}{_figures(report.to_dict()['findings'])}")
    typer.secho(
        f"\n{'Model':<20}{'Verdict':<14}{'Members identified':>18}{'Task AUC':>11}", bold=True
    )
    typer.echo("\n".join(lines))


def _figures(findings: dict[str, Any]) -> str:
    if "membership" not in findings:
        return "no model was written"
    leak = findings["membership"]["metrics"]["tpr_at_fpr_0.01"]["value"]
    return f"{leak:>18.1%}{findings['utility']['metrics']['auc']['value']:>11.3f}"
