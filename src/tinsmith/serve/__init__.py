"""Serves models over HTTP, in the Open Inference Protocol. The extras that this needs are imported only when used."""

from tinsmith.serve.ray_serve import ray_app

__all__ = ["ray_app"]
