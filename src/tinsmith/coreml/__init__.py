"""Export to Core ML. coremltools is imported only when `export` is called."""

from tinsmith.coreml.exporting import export

__all__ = ["export"]
