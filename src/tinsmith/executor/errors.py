"""The ways in which an executor turns a sound request away."""

from tinsmith.errors import TinsmithError


class QueueFull(TinsmithError):
    """The queue had no room in time. The request was not run, and may be sent again."""


class ExecutorClosed(TinsmithError, RuntimeError):
    """The executor is closed, or the request belongs to the process that this one was forked from."""
