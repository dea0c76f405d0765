"""`leakgauge demo`."""

from importlib.resources import as_file, files
from pathlib import Path

import typer

import leakgauge
from leakgauge.cli import options as common
from leakgauge.cli.output import show

_MODELS = {
    "default-forest": ("A random forest with default settings", {}),
    "regularised-forest": ("The same forest with min_samples_leaf=100", {"min_samples_leaf": 100}),
}


def demo(
    out: common.Out = Path("leakgauge-demo"),
    overwrite: common.Overwrite = False,
    seed: common.Seed = 0,
    jobs: common.Jobs = None,
) -> None:
    """Audit a leaky model and a repaired one, on real health data.

    `leakgauge demo --out demo/`
    """
    typer.echo(
        "The RAND Health Insurance Experiment: will a person see a doctor this year?\n"
        "Each model is trained on half of the people, and an attacker tries to tell which half."
    )
    lines = []
    with as_file(files("leakgauge.data") / "rand.csv") as table:
        for folder, (title, param) in _MODELS.items():
            typer.secho(f"\n== {title} ==\n", bold=True)
            report = leakgauge.audit(
                "forest",
                table,
                label="saw_doctor",
                param=param,
                by="female",
                seed=seed,
                jobs=jobs,
                out=out / folder,
                overwrite=overwrite,
            )
            show(report, out / folder)
            findings = report.to_dict()["findings"]
            leak = findings["membership"]["metrics"]["tpr_at_fpr_0.01"]["value"]
            auc = findings["utility"]["metrics"]["auc"]["value"]
            lines.append(f"{folder:<20}{report.verdict!s:<14}{leak:>18.1%}{auc:>11.3f}")
    typer.secho(
        f"\n{'Model':<20}{'Verdict':<14}{'Members identified':>18}{'Task AUC':>11}", bold=True
    )
    typer.echo("\n".join(lines))
