"""Runs the app on Flower's simulation engine, which takes over a Ray that test_simulation.py keeps to this machine."""

import tempfile

from tinsmith.federated import Settings, client_app, server_app

settings = Settings(rounds=4, clients=5, min_clients=5, batch_size=32, local_steps=30, learning_rate=0.03, timeout=90)
server, client = server_app("first.tinsmith", "last.tinsmith", settings), client_app("logs/{partition}")

if __name__ == "__main__":
    import ray
    from flwr.simulation import run_simulation

    with tempfile.TemporaryDirectory(
        prefix="ray", ignore_cleanup_errors=True
    ) as folder:  # Short, for its sockets' paths.
        ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=100 << 20, _temp_dir=folder)
        try:
            run_simulation(server, client, num_supernodes=20, backend_config={"client_resources": {"num_cpus": 1}})
        finally:
            ray.shutdown()
