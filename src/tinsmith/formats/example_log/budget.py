"""Shares the cap among the database, its write-ahead log and that log's index, so that it holds at every moment."""

import math
from functools import lru_cache
from typing import NamedTuple

from tinsmith.formats.example_log.connection import PAGE

MIN_BYTES = 100_000
# Of a full log, one chunk goes at a time. Each deletion flushes to the disk, and a large one keeps others waiting.
FEWEST_CHUNKS, MOST_CHUNKS, CHUNK_PAGES = 32, 64, 1536
LARGEST_SHARE = 5  # An example may take one part in so many of the cap.
PAGE_CONTENT = PAGE - 12  # Less its link to the next, and its entry in a pointer map.
FRAME = PAGE + 24  # A page in the write-ahead log.
INDEX_BLOCK, INDEX_FRAMES = 32768, 4062  # The index grows by a block for so many frames.
MOST_FRAMES = 4000  # Between two checkpoints, which flush to the disk.
SLACK_PAGES = 16  # For the branches, pointer maps and schema that a transaction changes besides its rows.


class Budget(NamedTuple):
    """In pages."""

    chunk: int
    checkpoint: int
    database: int


@lru_cache(16)
def budget(max_bytes: int, largest: int) -> Budget:
    """`largest` is the pages of the largest example.

    The write-ahead log holds either the commits since a checkpoint, or the deletion of one chunk, which moves as many
    pages from the end of the file and changes their parents. The database keeps room for a chunk's list of kinds.
    """
    pages = max_bytes // PAGE
    chunk = max(min(pages // FEWEST_CHUNKS, CHUNK_PAGES), pages // MOST_CHUNKS)
    checkpoint = min(pages // 12, MOST_FRAMES)
    frames = max(checkpoint, 3 * chunk) + largest + largest // 8 + SLACK_PAGES
    beside = frames * FRAME + math.ceil(frames / INDEX_FRAMES) * INDEX_BLOCK
    return Budget(chunk, checkpoint, (max_bytes - beside) // PAGE - SLACK_PAGES // 2 - chunk // 4)
