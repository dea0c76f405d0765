"""`leakgauge vertical-predict`."""

from pathlib import Path
from typing import Annotated

import typer

import leakgauge
from leakgauge.cli import options as common
from leakgauge.cli import vertical_options as shared
from leakgauge.cli.options import option
from leakgauge.errors import printable


def vertical_predict(
    *,
    party: shared.Party,
    id: common.Id,
    model: Annotated[Path, option("Model", "The folder that vertical wrote.", "DIR")],
    remote: shared.Remote = None,
    keys: shared.Keys = None,
    out: Annotated[Path, option("Report", "The file for the predictions.", "FILE.csv")] = Path(
        "predictions.csv"
    ),
    overwrite: common.Overwrite = False,
    encoding: common.Encoding = None,
    decimal: common.Decimal = None,
    sheet: common.Sheet = None,
    quiet: common.Quiet = False,
) -> None:
    """Predict with the parts that `vertical` trained, for each row of the label holder's table.

    `leakgauge vertical-predict --model v/ --party airline.csv --party railway.csv --id traveller`
    """
    table = leakgauge.vertical_predict(**locals())
    lacking = int(table["prediction"].isna().sum())
    typer.echo(f"Predicted {len(table) - lacking:,} of {len(table):,} rows.")
    if lacking:
        typer.echo(f"The other {lacking:,} are left blank: not every party has those people.")
    typer.echo(f"Predictions: {printable(str(out))}")
