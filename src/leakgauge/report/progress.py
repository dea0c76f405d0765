"""Progress bars on standard error."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

from leakgauge.core.progress import Progress


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """Live bars in a terminal; elsewhere, as in a log or a notebook, a line per finished step."""
    console = Console(stderr=True, force_jupyter=False)
    if not console.is_terminal:

        def log(step: str, done: int, total: int) -> None:
            if done and total > 1:
                console.print(f"{step}: {done}/{total}", markup=False, highlight=False)

        yield log
        return

    columns = (
        bars.SpinnerColumn(),
        bars.TextColumn("{task.description}"),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeElapsedColumn(),
    )
    with bars.Progress(*columns, console=console, transient=True, refresh_per_second=4) as live:
        task = live.add_task("Reading", total=None)

        def show(step: str, done: int, total: int) -> None:
            if done == 0:
                live.reset(task, description=step, total=total)
            live.update(task, completed=done)

        yield show
