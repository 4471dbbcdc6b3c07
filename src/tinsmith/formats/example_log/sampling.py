"""Uniform draws, without replacement, whose cost does not grow with the log."""

from collections.abc import Sequence

import numpy as np

from tinsmith.formats.example_log.layout import Layout
from tinsmith.formats.example_log.tables import Kind, Tables

Drawn = list[tuple[Layout, list[bytes]]]


def serving(log: Tables, target: str | None) -> list[Kind]:
    return [kind for kind in log.kinds() if target is None or target in kind.layout.targets]


def one_of(kinds: list[Kind], random: np.random.Generator) -> list[Kind]:
    """Each is as likely as its share of the examples."""
    if len(kinds) < 2:
        return kinds
    sizes = np.array([len(kind.positions) for kind in kinds])
    return [kinds[random.choice(len(kinds), p=sizes / sizes.sum())]]


def read(log: Tables, kind: Kind, offsets: Sequence[int]) -> list[bytes]:
    """The examples so many places after the oldest of their kind."""
    if len(kind.positions) == len(log.ids):
        return log.column("data", map(log.ids.__getitem__, offsets))
    return log.column("data", [log.id_at(kind.id, kind.positions[offset]) for offset in offsets])


def draw(log: Tables, kinds: Sequence[Kind], n: int, random: np.random.Generator) -> Drawn:
    starts = np.cumsum([0, *(len(kind.positions) for kind in kinds)])
    picks = random.choice(starts[-1], min(n, int(starts[-1])), replace=False)
    owners = np.searchsorted(starts, picks, "right") - 1
    log.database.execute("BEGIN")  # Or each look-up would take SQLite's locks anew.
    drawn = [
        (kinds[owner].layout, read(log, kinds[owner], (picks[owners == owner] - starts[owner]).tolist()))
        for owner in np.unique(owners)
    ]
    log.database.execute("COMMIT")
    return drawn
