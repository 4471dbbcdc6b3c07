"""`tinsmith federate keys`."""

from pathlib import Path
from typing import Annotated

import typer

from tinsmith.cli import terminal
from tinsmith.federated import flower


def keys(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="Where the keys go. It may hold some already.")],
    nodes: Annotated[int, typer.Option(min=0, max=10_000, metavar="N", help="Keys for node-1 to node-N.")] = 0,
    node: Annotated[list[str] | None, typer.Option(metavar="NAME", help="A key for a node of this name.")] = None,
    host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A name or an address by which nodes reach the server.")
    ] = None,
) -> None:
    """Make the server's certificate and a key for each node, and list the new files."""
    flower.require()
    from tinsmith.federated.keys import make

    for path in make(folder, [*(f"node-{number + 1}" for number in range(nodes)), *(node or ())], host or ()):
        print(terminal.plain(str(path)))
