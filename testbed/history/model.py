"""What the table holds at each moment, and so which answers are right.

The table has SLOTS slots. One writer takes each slot through versions 1, 2, 3 and so on. A version's key and its number
of rows (none, one or two: the column is not unique) follow from the slot and the version, and its price is the version.
So two numbers a slot describe the whole history: the last version known to have committed, and the last one begun.
"""

import ctypes
import multiprocessing
import zlib

from testbed.history.joins import GROUPS

SLOTS = 240
VERSIONS_PER_KEY = 6  # then the slot moves to a key that no filter has seen
STEADY_KEY = -1  # exists and is never written
ROUTES = {  # name: (source, filter)
    "plain": ("upstream", "plain"),
    "counting": ("upstream", "counting"),
    "plain-direct": ("postgres", "plain"),
    "counting-direct": ("postgres", "counting"),
}

PROCESSES = multiprocessing.get_context("spawn")


def key_at(slot: int, version: int) -> int:
    return slot + SLOTS * (version // VERSIONS_PER_KEY)


def rows_at(slot: int, version: int) -> int:
    return (0, 0, 1, 1, 1, 2, 2)[zlib.crc32(b"%d %d" % (slot, version)) % 7] if version else 0


def is_right(key: int, price: int | None, committed: int, begun: int) -> bool:
    """Whether an answer (None: 404) shows a version from `committed`, noted before the request, to `begun`, after."""
    slot = key % SLOTS
    return any(
        price == (version if key_at(slot, version) == key and rows_at(slot, version) else None)
        for version in range(committed, begun + 1)
    )


class Ledger:
    """What the writers, the readers and the faults tell each other, in memory that their processes share."""

    def __init__(self, readers: int) -> None:
        # The slots' versions, then those of the joined tables' groups.
        self.committed = PROCESSES.RawArray(ctypes.c_int64, SLOTS + GROUPS)
        self.begun = PROCESSES.RawArray(ctypes.c_int64, SLOTS + GROUPS)
        self.checked_reads = PROCESSES.RawArray(ctypes.c_int64, readers)
        self.latest_slot = PROCESSES.RawValue(ctypes.c_int64)
        self.phase = PROCESSES.RawValue(ctypes.c_int64)  # odd from a fault's start until its recovery
        self.violated = PROCESSES.RawValue(ctypes.c_bool)
        self.finished = PROCESSES.RawValue(ctypes.c_bool)
