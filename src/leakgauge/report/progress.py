"""Progress on standard error."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

from leakgauge.runtime.progress import Progress, ProgressStep


def _left(step: ProgressStep) -> str:
    if step.seconds_left is None or step.done == step.total:
        return ""
    seconds = max(step.seconds_left, 1)
    return f"about {seconds:.0f} s left" if seconds < 100 else f"about {seconds / 60:.0f} min left"


def announce(heading: str) -> None:
    """Print a heading above the progress of one of several long parts."""
    Console(stderr=True, force_jupyter=False).print(
        heading, style="bold", markup=False, highlight=False
    )


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """A live bar in a terminal; elsewhere, as in a log or a notebook, a line per finished part."""
    console = Console(stderr=True, force_jupyter=False)
    if not console.is_terminal:

        def log(step: ProgressStep) -> None:
            if step.done and step.total > 1:
                line = f"{step.name}: {step.done}/{step.total}, {_left(step)}"
                console.print(line.rstrip(", "), markup=False, highlight=False)

        yield log
        return

    columns = (
        bars.SpinnerColumn(),
        bars.TextColumn("{task.description}"),
        bars.BarColumn(),
        bars.TextColumn("{task.fields[note]}"),
    )
    with bars.Progress(*columns, console=console, transient=True, refresh_per_second=4) as live:
        task = live.add_task("Reading", total=None, note="")

        def show(step: ProgressStep) -> None:
            note = f"{step.done}/{step.total}  {_left(step)}" if step.total > 1 else ""
            live.reset(
                task, description=step.name, total=step.total, completed=step.done, note=note
            )

        yield show
