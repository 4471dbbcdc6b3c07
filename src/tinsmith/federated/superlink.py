"""Flower's SuperLink, run in this process, with one run on it.

`flower-superlink` serves three APIs on one port. Its Control API has no login, so whoever reaches that port can enrol
a node or start a run of their own code. Here the port serves the Fleet API alone, and the keys and the run go
straight into the SuperLink's state.
"""

import hashlib
import io
import os
import socket
import ssl
import threading
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import uvicorn
from cryptography.hazmat.primitives.asymmetric import ec
from flwr.common.constant import HEARTBEAT_DEFAULT_INTERVAL, NOOP_ACCOUNT_NAME, NOOP_FLWR_AID, SUPERLINK_NODE_ID
from flwr.server.superlink.linkstate import LinkState
from flwr.serverapp import Grid
from flwr.supercore.constant import FLWR_IN_MEMORY_DB_NAME, NOOP_FEDERATION_ID, TaskType
from flwr.supercore.fab import Fab
from flwr.supercore.heartbeat import HeartbeatSender
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.main import create_app
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from tinsmith.federated.link_grid import LinkGrid

MOST_BODY_BYTES = 16 << 20  # Flower sends arrays in pieces of 5 MiB.
# A run must have a bundle. This one holds no code, since a node runs only the tinsmith that it has installed.
_BUNDLE = """
[project]
name = "federate"
version = "1.0.0"

[tool.flwr.app]
publisher = "tinsmith"
components = {serverapp = "tinsmith.federated:server_app", clientapp = "tinsmith.federated:client_app"}
"""


@contextmanager
def running(
    listener: socket.socket, tls: ssl.SSLContext, allowed: Mapping[str, ec.EllipticCurvePublicKey]
) -> Iterator[Grid]:
    """Serve the nodes in `allowed`, and give the grid that reaches them."""
    os.environ["FLWR_DATABASE"] = FLWR_IN_MEMORY_DB_NAME  # No node's update is ever written to disk.
    app = create_app()
    app.state.enable_supernode_auth = True
    state: LinkState = app.state.linkstate_factory.state()
    for name, key in allowed.items():
        state.create_node(
            NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, public_key_to_bytes(key), HEARTBEAT_DEFAULT_INTERVAL, name=name
        )
    grid = LinkGrid(app.state.linkstate_factory)
    grid.set_run(_start_run(state))
    heartbeat = HeartbeatSender(grid.is_alive)
    with _serving(_fleet_only(app), listener, tls):
        heartbeat.start()
        try:
            yield grid
        finally:
            heartbeat.stop()


def _start_run(state: LinkState) -> Run:
    """With this process as its server's task."""
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("pyproject.toml", _BUNDLE)
    digest = state.store_fab(Fab(hashlib.sha256(content.getvalue()).hexdigest(), content.getvalue(), {}))
    identifier = state.create_run(
        "tinsmith/federate", "1.0.0", digest, {}, NOOP_FEDERATION_ID, None, NOOP_FLWR_AID, TaskType.SERVER_APP
    )
    (run,) = state.get_run_info(run_ids=[identifier])
    assert run.primary_task_id is not None
    state.claim_task(run.primary_task_id)
    state.activate_task(run.primary_task_id)
    TaskIdentity.run_id, TaskIdentity.task_id, TaskIdentity.node_id = identifier, run.primary_task_id, SUPERLINK_NODE_ID
    return run


def _fleet_only(app: ASGIApp) -> ASGIApp:
    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        # Flower reads a body before it checks the signature, so a stranger's must have a known and bounded length.
        headers = dict(scope["headers"])
        if not scope["path"].startswith("/v1/fleet/"):
            await Response(status_code=404)(scope, receive, send)
        elif b"transfer-encoding" in headers or int(headers.get(b"content-length", 0)) > MOST_BODY_BYTES:
            await Response(status_code=413)(scope, receive, send)
        else:
            await app(scope, receive, send)

    return guarded


@contextmanager
def _serving(app: ASGIApp, listener: socket.socket, tls: ssl.SSLContext) -> Iterator[None]:
    config = uvicorn.Config(
        app,
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="critical",
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=2,
        ssl_context_factory=lambda *_: tls,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()
