"""`tinsmith inspect`."""

from typing import Annotated, Any

import numpy as np
import typer

from tinsmith import compiler
from tinsmith.api import executable_of
from tinsmith.bench.inputs import sample_inputs
from tinsmith.cli import options, source, terminal
from tinsmith.errors import InputError
from tinsmith.target import resolve

PROFILE_RUNS = 21


def inspect(
    model: options.ModelName,
    profile: Annotated[bool, typer.Option("--profile", help="Also compile the model and time each kernel.")] = False,
    shapes: options.Shapes = None,
    bucket: options.Bucket = None,
    checkpoint: options.Checkpoint = None,
    target: options.Target = None,
    threads: options.Threads = 1,
    no_winograd: options.NoWinograd = False,
    json: options.Json = False,
) -> None:
    """Show a model's kernels, what was fused into each and what was not, its FLOPs, weights and exact RAM."""
    if profile and target:
        raise InputError("--profile times the code for this machine, so it takes no --target.")
    chosen = resolve(target)
    loaded = source.load(model, checkpoint, options.parse_shapes(shapes), bucket)
    graph = loaded.graph
    if profile:
        executable = executable_of(loaded.compile(threads, not no_winograd))
        program, arrays = executable.program, list(sample_inputs(graph).values())
    else:
        program = compiler.plan(graph, target=chosen, threads=threads, winograd=not no_winograd)

    fields = ("kind", "summary", "origins", "fused", "refusals", "flops")
    steps = [{field: getattr(step, field) for field in fields} for step in program.steps]
    if profile:
        seconds = np.median([executable.profile(arrays) for _ in range(PROFILE_RUNS)], axis=0)
        steps = [{**step, "ms": 1e3 * float(time)} for step, time in zip(steps, seconds, strict=True)]
    ends = {"inputs": zip(graph.input_names, graph.inputs, strict=True), "outputs": graph.outputs.items()}
    report = {
        "model": model,
        "target": chosen.name,
        "threads": threads,
        **{end: {name: {"shape": x.shape, "dtype": str(x.dtype)} for name, x in nodes} for end, nodes in ends.items()},
        **{total: getattr(program, total) for total in ("flops", "weight_bytes", "arena_bytes", "ram_bytes")},
        "kernels": steps,
    }
    if json:
        terminal.print_json(report)
    else:
        _print_kernels(steps, profile)
        _print_totals(report, profile)


def _print_kernels(steps: list[dict[str, Any]], timed: bool) -> None:
    rows = []
    for index, step in enumerate(steps):
        times = [f"{step['ms']:.3f}", f"{step['flops'] / max(step['ms'], 1e-6) / 1e6:.1f}"] if timed else []
        work = [step["kind"], step["summary"], ", ".join(step["fused"]), next(iter(step["origins"]), "")]
        rows.append([str(index), f"{step['flops'] / 1e6:.2f}", *times, *work])
    text = ["Kernel", "Shapes", "Fused", "From"]
    terminal.print_table(["#", "MFLOP", *(["ms", "GFLOP/s"] if timed else []), *text], rows, text=text)
    refusals = [f"{index}: {refusal}" for index, step in enumerate(steps) for refusal in step["refusals"]]
    if refusals:
        print("\nNot fused:", *map(terminal.plain, refusals), sep="\n  ")


def _print_totals(report: dict[str, Any], timed: bool) -> None:
    print()
    for title, tensors in (("Input", report["inputs"]), ("Output", report["outputs"])):
        for name, tensor in tensors.items():
            print(f"{title:9}{terminal.plain(name)}: {tensor['dtype']} {terminal.shape_text(tensor['shape'])}")
    print(f"Target   {report['target']}, {report['threads']} thread{'s' * (report['threads'] > 1)}")
    print(f"Kernels  {len(report['kernels'])}")
    print(f"FLOPs    {report['flops']:,}")
    print(f"Weights  {report['weight_bytes']:,} bytes")
    print(f"RAM      {report['ram_bytes']:,} bytes, of which the arena is {report['arena_bytes']:,}")
    if timed:
        print(f"Time     {sum(step['ms'] for step in report['kernels']):.3f} ms")
