"""Answers several questions about a text from one pass of an encoder. See docs/decide.md."""

from tinsmith.decide.answers import Answer, Decision
from tinsmith.decide.decider import Decider
from tinsmith.decide.heads import Head

__all__ = ["Answer", "Decider", "Decision", "Head"]
