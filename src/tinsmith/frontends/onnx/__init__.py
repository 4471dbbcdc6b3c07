"""The ONNX importer."""

from tinsmith.frontends.onnx.model import OnnxModel, load

__all__ = ["OnnxModel", "load"]
