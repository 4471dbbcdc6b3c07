"""`tinsmith federate`. Flower is imported only once a command runs."""

import typer

from tinsmith.cli.federate import demo, join, keys, serve

app = typer.Typer(help="Train one model on many devices, whose examples stay where they are.")
for command in (keys.keys, serve.serve, join.join, demo.demo):
    app.command()(command)
