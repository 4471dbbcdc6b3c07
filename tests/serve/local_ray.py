"""Serves an ONNX file from two replicas of a local Ray. Prints the port, and runs until stdin ends."""

import socket
import sys
import tempfile
from pathlib import Path

import ray
from ray import serve

from tinsmith.serve import ray_app


def keep_replicas_on_loopback():
    """Each opens a gRPC port on every interface, and Ray has no setting for that."""
    from ray.serve._private import replica

    add_port = replica.add_port_to_grpc_server
    replica.add_port_to_grpc_server = lambda server, _: add_port(server, "127.0.0.1:0")


path = Path(sys.argv[1])
application = ray_app(path, replicas=2, api_key="sesame")
path.unlink()  # As on another machine.
with socket.create_server(("127.0.0.1", 0)) as free:
    port = free.getsockname()[1]
with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder:  # Short, for its sockets' paths.
    ray.init(
        "local",
        num_cpus=2,
        include_dashboard=False,
        object_store_memory=100 << 20,
        log_to_driver=False,
        runtime_env={"worker_process_setup_hook": keep_replicas_on_loopback},
        _temp_dir=folder,
    )
    try:
        serve.start(http_options={"host": "127.0.0.1", "port": port})
        serve.run(application)
        print(f"port {port}", flush=True)
        sys.stdin.read()
    finally:
        ray.shutdown()
