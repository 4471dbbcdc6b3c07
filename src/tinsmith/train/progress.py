"""A progress bar on stderr that is cheap enough to call at every step."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from statistics import fmean

from tinsmith.train.checkpoint import History

REDRAW_SECONDS = 0.1
SMOOTHING_STEPS = 20


def _recent(history: History) -> str:
    figures = [f"loss {fmean(history.losses[-SMOOTHING_STEPS:]):.4g}"] if history.losses else []
    figures += [f"accuracy {fmean(history.accuracies[-SMOOTHING_STEPS:]):.1%}"] if history.accuracies else []
    return "  ".join(figures)


@contextmanager
def progress_bar(first: int, steps: int, history: History, *, shown: bool) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with the count of steps done. Where stderr is no terminal, only the end is written."""
    if not shown:
        yield lambda done: None
        return
    from rich import console, progress  # Slow to import, and most uses of the package show no bar.

    columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn(), "{task.description}"
    stderr = console.Console(stderr=True)
    with progress.Progress("Training", *columns, console=stderr, auto_refresh=False, redirect_stdout=False) as bar:
        task = bar.add_task("compiling", total=steps, completed=first)
        due = 0.0

        def advance(done: int) -> None:
            nonlocal due
            if done == steps or time.monotonic() >= due:
                bar.update(task, completed=done, description=_recent(history), refresh=True)
                due = time.monotonic() + REDRAW_SECONDS

        yield advance
