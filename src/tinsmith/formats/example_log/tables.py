"""Version 1 of the database.

Examples are numbered in a row, and lie in *chunks*: tables that only grow, and are dropped whole. Deleting rows would
not do, for SQLite then moves their neighbours, and leaves copies that `secure_delete` never wipes.

Only the oldest examples ever go, so the numbers have no gaps, and neither have the positions of each kind. A random
example is therefore one or two look-ups away, however large the log.
"""

import sqlite3
from bisect import bisect_right
from collections.abc import Iterable
from typing import Any, NamedTuple

from tinsmith.formats.example_log.clock import DAY
from tinsmith.formats.example_log.layout import Layout, from_text, to_text

APPLICATION, VERSION = int.from_bytes(b"tins"), 1
DEFAULT_BYTES, DEFAULT_AGE = 50_000_000, 14 * DAY

_SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
BEGIN;
PRAGMA application_id = {APPLICATION};
PRAGMA user_version = {VERSION};
CREATE TABLE settings (max_bytes INTEGER, max_age REAL, skew REAL, largest INTEGER, chunk_start INTEGER);
CREATE TABLE chunks (first INTEGER PRIMARY KEY);
CREATE TABLE kinds (id INTEGER PRIMARY KEY, layout TEXT UNIQUE);
CREATE TABLE places (kind INTEGER, position INTEGER, id INTEGER, PRIMARY KEY (kind, position)) WITHOUT ROWID;
INSERT INTO settings VALUES ({DEFAULT_BYTES}, {DEFAULT_AGE}, 0, 1, 0);
COMMIT;
"""


class Settings(NamedTuple):
    max_bytes: int
    max_age: float  # In seconds.
    skew: float  # See clock.py.
    largest: int  # The pages of the largest example since the log was last empty.
    chunk_start: int  # How many pages of the database are not the newest chunk's.


class Kind(NamedTuple):
    id: int
    layout: Layout
    positions: range


class Tables:
    """What is in the database, for as long as no other connection writes to it."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database
        self.version = self.number("PRAGMA data_version")
        self.settings = Settings(*database.execute("SELECT * FROM settings").fetchone())
        self.chunks: list[int] = [first for (first,) in database.execute("SELECT first FROM chunks ORDER BY first")]
        last = f"SELECT id + 1, time FROM chunk_{self.chunks[-1]} ORDER BY id DESC LIMIT 1" if self.chunks else ""
        self.end: int
        self.newest: float
        self.end, self.newest = database.execute(last).fetchone() or (0, 0.0)

    def number(self, query: str, *values: object) -> int:
        found = self.database.execute(query, values).fetchone()
        return int(found[0]) if found else 0

    @property
    def ids(self) -> range:
        return range(self.chunks[0] if self.chunks else self.end, self.end)

    def pages(self) -> int:
        return self.number("PRAGMA page_count")

    def change(self, settings: Settings) -> None:
        if settings != self.settings:
            self.database.execute(f"UPDATE settings SET ({', '.join(Settings._fields)}) = (?, ?, ?, ?, ?)", settings)
            self.settings = settings

    def kinds(self) -> list[Kind]:
        rows = self.database.execute(
            "SELECT id, layout, (SELECT min(position) FROM places WHERE kind = kinds.id),"
            " (SELECT max(position) FROM places WHERE kind = kinds.id) FROM kinds ORDER BY id"
        )
        return [Kind(kind, from_text(text), range(first, last + 1)) for kind, text, first, last in rows]

    def id_at(self, kind: int, position: int) -> int:
        return self.number("SELECT id FROM places WHERE kind = ? AND position = ?", kind, position)

    def column(self, name: str, ids: Iterable[int]) -> list[Any]:
        execute, chunks = self.database.execute, self.chunks
        queries = [f"SELECT {name} FROM chunk_{first} WHERE id = ?" for first in chunks]
        return [execute(queries[bisect_right(chunks, at) - 1], (at,)).fetchone()[0] for at in ids]

    def _create_chunk(self, first: int) -> None:
        self.database.execute(
            f"CREATE TABLE chunk_{first} (id INTEGER PRIMARY KEY, kind INTEGER, time REAL, data BLOB)"
        )
        self.database.execute("INSERT INTO chunks VALUES (?)", (first,))

    def append(self, layout: Layout, time: float, data: bytes, pages: int, chunk_pages: int) -> None:
        """`pages` is the database's size now."""
        execute, text = self.database.execute, to_text(layout)
        execute("BEGIN IMMEDIATE")
        if not self.chunks or pages - self.settings.chunk_start >= chunk_pages:
            self._create_chunk(self.end)
            self.change(self.settings._replace(chunk_start=pages))
            self.chunks.append(self.end)
        kind = self.number("SELECT id FROM kinds WHERE layout = ?", text)
        kind = kind or execute("INSERT INTO kinds (layout) VALUES (?)", (text,)).lastrowid or 0
        execute(f"INSERT INTO chunk_{self.chunks[-1]} VALUES (?, ?, ?, ?)", (self.end, kind, time, data))
        execute(
            "INSERT INTO places VALUES (?1, ifnull((SELECT max(position) + 1 FROM places WHERE kind = ?1), 0), ?2)",
            (kind, self.end),
        )
        execute("COMMIT")
        self.end, self.newest = self.end + 1, time

    def end_of_oldest(self, size: int) -> int:
        """The example after the oldest `size` bytes, or after the oldest chunk if that is sooner."""
        rows = self.database.execute(f"SELECT id, length(data) FROM chunk_{self.chunks[0]} ORDER BY id").fetchall()
        return int(next((at for at, length in rows if (size := size - length) <= 0), rows[-1][0])) + 1

    def drop_oldest(self, end: int) -> None:
        """Drop the oldest chunk. Its examples from `end` on become a chunk of their own."""
        execute, before = self.database.execute, self.pages()
        first, following = [*self.chunks, self.end][:2]
        self.checkpoint()
        execute("BEGIN IMMEDIATE")
        counts = execute(f"SELECT kind, count(*) FROM chunk_{first} WHERE id < ? GROUP BY kind", (end,)).fetchall()
        for row in counts:
            oldest = "SELECT min(position) FROM places WHERE kind = ?1"
            execute(f"DELETE FROM places WHERE kind = ?1 AND position < ({oldest}) + ?2", row)
            execute(f"DELETE FROM kinds WHERE id = ?1 AND ({oldest}) IS NULL", row[:1])
        if end < following:
            self._create_chunk(end)
            execute(f"INSERT INTO chunk_{end} SELECT * FROM chunk_{first} WHERE id >= ? ORDER BY id", (end,))
        execute(f"DROP TABLE chunk_{first}")
        execute("DELETE FROM chunks WHERE first = ?", (first,))
        freed = before - self.pages() + self.number("PRAGMA freelist_count")
        self.change(self.settings._replace(chunk_start=self.settings.chunk_start - freed))
        execute("COMMIT")
        self.chunks[:1] = [end] if end < following else []

    def checkpoint(self) -> bool:
        """Flush all to the database and empty the write-ahead log, unless another program is reading."""
        return not self.number("PRAGMA wal_checkpoint(TRUNCATE)")


def create(database: sqlite3.Connection) -> None:
    database.executescript(_SCHEMA)
