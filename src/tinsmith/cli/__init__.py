"""The `tinsmith` command. Pillow, ONNX and the hub are imported only when used, so that it starts quickly."""

import os
import sys
from collections.abc import Sequence
from typing import Annotated, Any, NoReturn

import typer

from tinsmith.cli import (
    bench,
    build,
    classify,
    decide,
    examples,
    export,
    federate,
    inspect,
    quantize,
    run,
    serve,
    terminal,
    train,
    verify,
)
from tinsmith.errors import TinsmithError

_UsageError: Any = typer.BadParameter.__base__  # Click's in older Typers, and Typer's own private one in newer.

app = typer.Typer(add_completion=False, context_settings={"help_option_names": ["-h", "--help"]})
for command in (
    classify.classify,
    export.export,
    build.build,
    run.run,
    inspect.inspect,
    verify.verify,
    bench.bench,
    train.train,
    quantize.quantize,
):
    app.command()(command)
app.command()(serve.serve)
app.command()(examples.examples)
app.add_typer(federate.app, name="federate")
app.command(cls=decide.WithSubcommands)(decide.decide)


@app.callback(invoke_without_command=True)
def root(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False
) -> None:
    """Turns a neural network into small, fast, dependency-free C."""
    if version:
        from importlib import metadata

        print("tinsmith", metadata.version("tinsmith"))
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")  # Its retries would bury the one line that says what failed.
    try:
        with terminal.showing_log():
            status = app(arguments, prog_name="tinsmith", standalone_mode=False)
    except _UsageError as error:
        terminal.error(f"{error.format_message()} (see --help)")
        status = 2
    except (TinsmithError, OSError, MemoryError) as error:
        terminal.error(_describe(error))
        status = 1
    sys.exit(status or 0)


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error) or "There is not enough memory."
