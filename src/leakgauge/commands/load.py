"""`leakgauge.load`: open a saved model."""

from pathlib import Path
from typing import Any

from leakgauge.commands.context import RunContext
from leakgauge.commands.groups import MODEL, TrustOptions
from leakgauge.commands.kernel import command
from leakgauge.commands.options import Location, positional


class SavedModelOptions(TrustOptions):
    """The options of `load`."""

    model: Location = positional(
        "Its file, or the folder that it was saved in.", kw_only=False, like=MODEL
    )


@command("load", SavedModelOptions)
def load(options: SavedModelOptions, run: RunContext) -> Any:
    """Open a saved model, as an object with `predict` and, for classes, `predict_proba`."""
    from leakgauge.models.loader import load_predictor

    return load_predictor(Path(options.model), run.model_options)
