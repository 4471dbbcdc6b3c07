"""The MIL for each operation, by family. Importing this fills the writer's table of rules."""

from tinsmith.coreml.ops import elementwise, layers, movement, reduction, windows

__all__ = ["elementwise", "layers", "movement", "reduction", "windows"]
