"""`leakgauge gradients reconstruct`."""

from pathlib import Path
from typing import Annotated

import leakgauge
from leakgauge.cli import gradient_options as shared
from leakgauge.cli import options as common
from leakgauge.cli.options import option
from leakgauge.cli.output import run


def reconstruct(
    data: shared.Data,
    *,
    label: common.Label = None,
    drop: common.Drop = None,
    task: common.Task = None,
    model: shared.Model = "mlp",
    param: common.Param = None,
    weights: shared.Weights = None,
    trust_pickle: common.TrustPickle = False,
    batch_size: shared.BatchSize = 1,
    local_steps: shared.LocalSteps = 1,
    learning_rate: shared.LearningRate = 0.1,
    cohort: shared.Cohort = None,
    observer: shared.Observer = "server",
    defence: shared.Defence = None,
    trials: Annotated[int, option("Attack", "Rounds to attack, each with new records.", "N")] = 10,
    iterations: Annotated[
        int | None, option("Attack", "Length of a search: 600 for images, 300 for tables.", "N")
    ] = None,
    restarts: Annotated[
        int | None, option("Attack", "Starts of a search: 1 for images, 3 for tables.", "N")
    ] = None,
    known_labels: Annotated[
        bool | None, option("Attack", "Give the attacker the labels. By default only for tables.")
    ] = None,
    batch_statistics: Annotated[
        bool, option("Attack", "Give the attacker BatchNorm's statistics, as federate does.")
    ] = True,
    policy: common.Policy = None,
    out: common.Out = Path("leakgauge-report"),
    overwrite: common.Overwrite = False,
    include_records: Annotated[
        bool,
        option("Report", "Show the best, median and worst record.", None, "--include-records"),
    ] = False,
    encoding: common.Encoding = None,
    decimal: common.Decimal = None,
    sheet: common.Sheet = None,
    text: common.Text = None,
    image_size: common.ImageSize = None,
    seed: common.Seed = 0,
    jobs: common.Jobs = None,
    device: common.Device = "cpu",
    quiet: common.Quiet = False,
) -> None:
    """Rebuild a client's records from the update that it sends.

    `leakgauge gradients reconstruct adult.csv.gz --label income --model mlp --batch-size 8`
    """
    run(leakgauge.reconstruct, locals())
