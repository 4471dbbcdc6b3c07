"""coremltools, without its chatter."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from typing import Any

from tinsmith.errors import ToolchainError
from tinsmith.silence import silenced


@contextmanager
def coremltools() -> Iterator[Any]:
    """It draws progress bars, and warns about the version of every framework that it could convert from."""
    with silenced("coremltools"), redirect_stderr(io.StringIO()):
        try:
            import coremltools as module
        except ImportError as error:
            raise ToolchainError("Core ML needs coremltools. Run pip install '.[coreml]'.") from error
        yield module
