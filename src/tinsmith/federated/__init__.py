"""Federated learning on Flower, which is imported only when used. See docs/federated.md."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from tinsmith.federated import flower
from tinsmith.federated.settings import Settings

if TYPE_CHECKING:
    from flwr.clientapp import ClientApp
    from flwr.serverapp import ServerApp

__all__ = ["Settings", "client_app", "server_app"]


def server_app(
    model: str | PathLike[str],
    output: str | PathLike[str],
    settings: Settings | None = None,
    *,
    validation: str | PathLike[str] | None = None,
) -> "ServerApp":
    """What `tinsmith federate serve` runs, as an app for Flower's simulation engine."""
    flower.require()
    from flwr.app import Context
    from flwr.serverapp import Grid, ServerApp

    from tinsmith.federated.server import Server

    server = Server(Path(model), Path(output), settings or Settings(), Path(validation) if validation else None)
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        server.train(grid)

    return app


def client_app(log: str | PathLike[str]) -> "ClientApp":
    """What `tinsmith federate join` runs. In `log`, "{partition}" stands for a simulated node's number."""
    flower.require()
    from tinsmith.federated.client import Client

    return Client(Path(log).absolute()).app()
