"""The errors that tinsmith raises on purpose. Each message is one line: what, where, and what to do."""


class TinsmithError(Exception):
    """Base of every error that a user's input or environment can cause."""


class ShapeError(TinsmithError, ValueError):
    """Operands whose shapes or types do not fit an operation."""


class InputError(TinsmithError, ValueError):
    """An array, image or option that the model cannot take."""


class ModelError(TinsmithError, ValueError):
    """A model or checkpoint that is missing, damaged or past a limit."""


class UnsupportedError(ModelError):
    """A valid model that uses something tinsmith cannot compile."""


class DownloadError(TinsmithError, OSError):
    """A file that could not be fetched, or that failed its checksum."""


class ToolchainError(TinsmithError, RuntimeError):
    """A C compiler that is missing or failed, or code that this CPU cannot run."""
