"""`tinsmith train`."""

import math
import time
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import typer

from tinsmith.cli import options, source, terminal
from tinsmith.cli.train import arrays, mnist, plot
from tinsmith.cli.train.job import Job, Settings
from tinsmith.errors import InputError
from tinsmith.formats import package
from tinsmith.models import zoo
from tinsmith.tensor import Device, Tensor
from tinsmith.train import History, evaluate, loop
from tinsmith.train.step import cross_entropy

SAVES, LAST_STEPS = 20, 20  # How often a run saves its progress, and over how many steps its final loss is averaged.


def train(
    what: Annotated[
        str, typer.Argument(metavar="MODEL", help="mnist, an ONNX file, a package, or a name such as resnet18.")
    ],
    data: Annotated[
        Path | None, typer.Option(metavar="PATH", help="MNIST's folder, an .npz file, or a folder of image folders.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE.tinsmith", help="The package to write.")
    ] = None,
    model: Annotated[
        Literal["mlp", "conv", "conv-bn"] | None, typer.Option(help="The network for mnist. By default, conv-bn.")
    ] = None,
    steps: Annotated[int | None, typer.Option(min=1, metavar="N", help="How many batches to learn from.")] = None,
    batch: Annotated[int | None, typer.Option(min=1, max=65536, metavar="N", help="Examples in a batch.")] = None,
    lr: Annotated[float | None, typer.Option(metavar="RATE", help="The learning rate.")] = None,
    all_layers: Annotated[bool, typer.Option("--all-layers", help="Train all of a named model, not its head.")] = False,
    freeze: Annotated[
        list[str] | None, typer.Option(metavar="PATTERN", help="Weights of a file to leave alone, such as 'conv*'.")
    ] = None,
    resume: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save progress to this file, and go on from it if it exists.")
    ] = None,
    chart: Annotated[Path | None, typer.Option("--plot", metavar="FILE", help="Draw the loss and accuracy.")] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, metavar="N", help="Seeds all that is random.")] = 0,
    checkpoint: options.Checkpoint = None,
    threads: options.Threads = 1,
    precision: options.Precision = "float32",
    json: options.Json = False,
) -> None:
    """Train on MNIST, or fine-tune a model on arrays or on folders of images, and write a package."""
    create = zoo.find(what)
    kind = "mnist" if what.lower() == "mnist" else "a named model" if create else "a file"
    given = {"--model": model, "--all-layers": all_layers, "--checkpoint": checkpoint, "--freeze": freeze}
    for option, owner in zip(given, ("mnist", "a named model", "a named model", "a file"), strict=True):
        if given[option] and kind != owner:
            raise InputError(f"{option} is for training {owner}, not {what}.")
    if kind == "a file":
        source.require_file(what)
    if lr is not None and not 0 < lr < math.inf:
        raise InputError(f"--lr must be above 0, not {lr:g}.")
    output = output or Path(("mnist" if kind == "mnist" else f"{Path(what).stem}-tuned") + package.SUFFIX)
    package.check_name(output)
    options.check_outputs([output, resume, chart], reads=[what, data, checkpoint])
    if chart:
        plot.check(chart)

    source.warn_without(precision)
    np.random.seed(seed)
    Tensor.manual_seed(seed)
    settings = Settings(steps, batch, lr, seed, threads)
    if kind == "mnist":
        job = mnist.prepare(model or "conv-bn", data, settings)
    elif data is None:
        raise InputError(f"Training {what} needs --data: {'a folder of image folders' if create else 'an .npz file'}.")
    elif create:
        from tinsmith.cli.train import photographs  # Pillow, which the others do not need.

        job = photographs.prepare(create(), checkpoint, data, all_layers, settings)
    else:
        job = arrays.prepare(what, data, freeze or [], settings)

    before, Device.threads = Device.threads, threads
    try:
        history, report = _run(job, resume, output, precision)
    finally:
        Device.threads = before
    if chart:
        plot.draw(history, chart)
    if json:
        terminal.print_json(report)
    else:
        _print(report)


def _run(job: Job, resume: Path | None, output: Path, precision: str) -> tuple[History, dict[str, Any]]:
    start = time.perf_counter()
    history = loop.train(
        job.model,
        *job.training,
        job.optimizer,
        job.steps,
        job.batch,
        lossfn=job.lossfn,
        transform=job.transform,
        checkpoint=resume,
        precision=precision,
        checkpoint_every=max(job.steps // SAVES, 1),
    )
    seconds = time.perf_counter() - start
    job.save(output)
    tested = len(job.testing.X) if job.lossfn is cross_entropy else 0
    return history, {
        "package": str(output),
        "steps": len(history.losses),
        "seconds": seconds,
        "objective": "cross-entropy" if job.lossfn is cross_entropy else "mean squared error",
        "loss": float(np.mean(history.losses[-LAST_STEPS:])),
        "examples": len(job.training.X),
        "test_examples": tested,
        "accuracy": evaluate(job.model, *job.testing, job.batch, transform=job.transform) if tested else None,
    }


def _print(report: dict[str, Any]) -> None:
    print(f"Trained   {report['steps']:,} steps on {report['examples']:,} examples, in {report['seconds']:.1f} s")
    print(f"Loss      {report['loss']:.4g} ({report['objective']})")
    if report["accuracy"] is not None:
        print(f"Accuracy  {report['accuracy']:.2%} of {report['test_examples']:,} test examples")
    print(f"Package   {terminal.plain(report['package'])}")
