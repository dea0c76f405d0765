"""The total ε of all private runs into one folder, kept there in spending.json.

A run is charged its whole budget before it writes anything, so one that is killed or overwritten
still counts. Runs add up by basic composition, which holds even if each was chosen by the last.
"""

import json
import math
import secrets
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, ValidationError
from scipy.special import ndtri

from leakgauge.dp.accounting import Ledger, gaussian_mu
from leakgauge.dp.guarantee import Guarantee, stored_guarantee
from leakgauge.errors import InputError, first_line
from leakgauge.runtime.files import write_files
from leakgauge.stats.estimate import FrozenModel

FILE = "spending.json"
UNNAMED = "unnamed"
"""The id of a run whose files give none."""

_FIRST_EVALUATION = 0.75


class SpendingEntry(FrozenModel):
    """One private run, however often it was resumed."""

    id: str
    command: str
    epsilon: float = Field(ge=0)
    """Its whole budget until it has finished, and then what it spent."""
    delta: float = Field(ge=0, lt=1)
    done: int = Field(default=0, ge=0)
    """The steps or rounds in its latest checkpoint."""
    evaluations: int = Field(default=0, ge=0)
    """How often noisy figures were taken from the records that it held out."""


class _SpendingFile(FrozenModel):
    format: Literal[1] = 1
    runs: tuple[SpendingEntry, ...]


@dataclass
class SpendingAccount:
    """A run's entry in a folder's spending. Use it while holding the folder's lock."""

    folder: Path | None
    run: SpendingEntry
    earlier: tuple[SpendingEntry, ...] = ()

    @classmethod
    def open(
        cls,
        folder: Path | None,
        command: str,
        *,
        epsilon: float,
        delta: float,
        resumes: str | None = None,
        done: int = 0,
    ) -> Self:
        """Read what the folder has spent. Nothing is written until `charge`.

        `resumes` is the id in the checkpoint that the run goes on from, and `done` its steps. One
        that is behind the run's latest takes steps again, and so counts as a further run.
        """
        runs = () if folder is None else _read(folder)
        same = next((run for run in runs if run.id == resumes and run.done <= done), None)
        run = same or SpendingEntry(
            id=secrets.token_hex(8), command=command, epsilon=epsilon, delta=delta
        )
        budget = {"epsilon": max(epsilon, run.epsilon), "delta": max(delta, run.delta)}
        run = run.model_copy(update={"command": command, **budget})
        return cls(folder, run, tuple(each for each in runs if each is not same))

    @classmethod
    def of_saved(cls, folder: Path, guarantee: Guarantee) -> Self:
        """Read the spending behind a saved model, even if its folder does not list its run."""
        runs, epsilon, delta = _read(folder), guarantee.epsilon, guarantee.ledger.delta
        own = next((run for run in reversed(runs) if run.epsilon == epsilon), None)
        run = own or SpendingEntry(id=UNNAMED, command="", epsilon=epsilon, delta=delta)
        return cls(None, run, tuple(each for each in runs if each is not own))

    def include(self, folder: Path) -> None:
        """Count the runs behind the model in `folder` too, which this run starts from."""
        known = {run.id for run in self.earlier} - {UNNAMED}
        self.earlier += tuple(run for run in _read(folder) if run.id not in known)

    @property
    def total(self) -> tuple[float, float]:
        """The ε and δ of all runs, this one included."""
        runs = (*self.earlier, self.run)
        return math.fsum(r.epsilon for r in runs), min(math.fsum(r.delta for r in runs), 1.0)

    def charge(self) -> None:
        """Write the run's budget down. Call it before anything noisy is saved or sent."""
        self._update()

    def reached(self, done: int) -> None:
        """Note that a checkpoint after `done` steps has been saved."""
        self._update(done=done)

    def settle(self, epsilon: float) -> None:
        """Replace the budget by what the finished run spent."""
        self._update(epsilon=epsilon)

    def evaluation_mu(self, ledger: Ledger) -> float:
        """The Gaussian-DP μ that figures from the run's held-out units may use now.

        Those units are in no batch, so they have a budget as large as the others' (parallel
        composition). Each evaluation of a resumed run gets a smaller share; the shares sum to 1.
        """
        if (epsilon := ledger.epsilon()) <= 0:
            raise ValueError("Nothing has been spent, so there is no budget to match.")
        # Also within the reported ROC curve, which is lower than (ε, δ) alone would allow.
        fpr = np.geomspace(1e-4, 0.5, 20)
        under_curve = float((ndtri(ledger.highest_tpr(fpr)) - ndtri(fpr)).min())
        before = self.run.evaluations
        share = (1 - _FIRST_EVALUATION) / (before * (before + 1)) if before else _FIRST_EVALUATION
        self._update(evaluations=before + 1)
        return min(gaussian_mu(epsilon, ledger.delta), under_curve) * math.sqrt(share)

    def _update(self, **changes: Any) -> None:
        self.run = self.run.model_copy(update=changes)
        if self.folder is not None:
            text = _SpendingFile(runs=(*self.earlier, self.run)).model_dump_json(indent=2)
            write_files(self.folder, {FILE: f"{text}\n".encode()})


def _read(folder: Path) -> tuple[SpendingEntry, ...]:
    path = folder / FILE
    if not path.exists():
        return tuple(_runs_in_older_files(folder))
    try:
        content = json.loads(path.read_bytes())
        if content["format"] != 1:
            raise InputError(f"{path} was saved by a newer leakgauge. Upgrade to read it.")
        return _SpendingFile.model_validate(content).runs
    except InputError:
        raise
    except (OSError, ValidationError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} cannot be read ({first_line(error)}), so what this folder has spent is not "
            "known. Restore it, or choose another folder with --out."
        ) from error


def _runs_in_older_files(folder: Path) -> Iterator[SpendingEntry]:
    """The runs that the files of a folder without spending.json show."""
    most = 0.0
    for name in ("checkpoint.safetensors", "model.safetensors"):
        guarantee, notes = stored_guarantee(folder / name)
        # A model that has spent more than the checkpoint beside it is from another run.
        if guarantee and guarantee.epsilon > most:
            run = secrets.token_hex(8) if most else notes.get("run", UNNAMED)
            most = guarantee.epsilon
            yield SpendingEntry(id=run, command="", epsilon=most, delta=guarantee.ledger.delta)
    for path in () if most else sorted(folder.glob("*report*.json")):
        with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
            findings = json.loads(path.read_bytes())["findings"]
            metrics = findings["guarantee"]["metrics"]
            epsilon, delta = metrics["epsilon"]["value"], metrics["delta"]["value"]
            # An audit, or a plan from `epsilon`, quotes a guarantee and spends nothing.
            if epsilon and "utility" in findings and "membership" not in findings:
                yield SpendingEntry(id=UNNAMED, command="", epsilon=epsilon, delta=delta or 0.0)
                return
