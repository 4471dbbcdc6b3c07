"""coremltools, without its chatter."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from typing import Any

from tinsmith.errors import ToolchainError


@contextmanager
def coremltools() -> Iterator[Any]:
    """It draws progress bars, and warns about the version of every framework that it could convert from."""
    logger = logging.getLogger("coremltools")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            try:
                import coremltools as module
            except ImportError as error:
                raise ToolchainError("Core ML needs coremltools. Run pip install '.[coreml]'.") from error
            yield module
    finally:
        logger.setLevel(level)
