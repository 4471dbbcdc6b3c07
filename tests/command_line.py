"""Runs the `tinsmith` command in this process."""

import io
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

import pytest

from tinsmith.cli import main


class Result(NamedTuple):
    status: int
    output: str
    errors: str


def tinsmith(*arguments):
    output, errors = io.StringIO(), io.StringIO()
    with redirect_stdout(output), redirect_stderr(errors), pytest.raises(SystemExit) as stop:
        main([str(argument) for argument in arguments])
    return Result(stop.value.code, output.getvalue(), errors.getvalue())
