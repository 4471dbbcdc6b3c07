"""`tinsmith bench`."""

from dataclasses import asdict
from functools import partial
from typing import Annotated

import typer

from tinsmith.api import executable_of
from tinsmith.bench.inputs import sample_inputs
from tinsmith.bench.timing import time_in_turns
from tinsmith.cli import options, source, terminal
from tinsmith.errors import InputError


def bench(
    models: Annotated[list[str], typer.Argument(metavar="MODEL...", help=options.MODEL_HELP)],
    seconds: Annotated[float, typer.Option(metavar="S", help="How long to time each model.")] = 2.0,
    shapes: options.Shapes = None,
    checkpoint: options.Checkpoint = None,
    threads: options.Threads = 1,
    no_winograd: options.NoWinograd = False,
    json: options.Json = False,
) -> None:
    """Time models on made-up inputs. They take turns, so that a busy machine slows all alike."""
    if not 0 < seconds <= 3600:
        raise InputError(f"--seconds must be above 0 and at most 3600, not {seconds:g}.")
    sources = {name: source.load(name, checkpoint, options.parse_shapes(shapes)) for name in dict.fromkeys(models)}
    compiled = {name: loaded.compile(threads, not no_winograd) for name, loaded in sources.items()}
    calls = {name: partial(model.run, sample_inputs(sources[name].graph)) for name, model in compiled.items()}
    with terminal.progress("Timing"):
        timings = time_in_turns(calls, seconds)

    rows = []
    for name, timing in timings.items():
        gflops = executable_of(compiled[name]).program.flops / timing.median_ms / 1e6
        rows.append([name, *(f"{ms:.3f}" for ms in (timing.median_ms, timing.low_ms, timing.high_ms)), f"{gflops:.1f}"])
        if json:
            terminal.print_json({"model": name, "threads": threads, **asdict(timing), "gflops": gflops})
    if not json:
        terminal.print_table(["Model", "Median ms", "10% ms", "90% ms", "GFLOP/s"], rows, text=["Model"])
