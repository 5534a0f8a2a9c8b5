"""Which rank owns each row of each table."""

from collections.abc import Sequence
from typing import NamedTuple

_MOST_OVER_EVEN_SHARE = 1.25  # of the tables' bytes, on any one rank


class Block(NamedTuple):
    """The rows from `start` to before `stop`.

    A rank has at most one block of a table, since some checkpoint formats can store no more.
    """

    owner: int
    start: int
    stop: int


class TableSize(NamedTuple):
    rows: int
    size: int  # in bytes
    work: int  # for each sample: the width of all the features that read it


def place_tables(tables: Sequence[TableSize], ranks: int) -> list[list[Block]]:
    """Each table's blocks, in the order of their rows.

    A whole table sends the least, since its owner can pool each bag into one vector. So the
    largest tables are cut by rows, but only as many of them as the ranks' memory requires.
    """
    largest_first = sorted(range(len(tables)), key=lambda k: -tables[k].size)
    room = _MOST_OVER_EVEN_SHARE * sum(table.size for table in tables) / ranks
    blocks: dict[int, list[Block]] = {}
    while (owners := _place_whole([tables[k] for k in largest_first], ranks, room)) is None:
        k = largest_first.pop(0)
        blocks[k] = _cut(tables[k].rows, ranks, first_owner=len(blocks))
        room -= tables[k].size / ranks
    for k, owner in zip(largest_first, owners, strict=True):
        blocks[k] = [Block(owner, 0, tables[k].rows)]
    return [blocks[k] for k in range(len(tables))]


def _place_whole(tables: list[TableSize], ranks: int, room: float) -> list[int] | None:
    """Each table goes to the rank with the least work that has room for it, if there is one."""
    sizes, works, owners = [0] * ranks, [0] * ranks, []
    for table in tables:
        fitting = [rank for rank in range(ranks) if sizes[rank] + table.size <= room]
        if not fitting:
            return None
        owners.append(owner := min(fitting, key=lambda rank: (works[rank], sizes[rank])))
        sizes[owner] += table.size
        works[owner] += table.work
    return owners


def _cut(rows: int, ranks: int, first_owner: int) -> list[Block]:
    """The first rows are often the most used, so each table starts at another rank."""
    edges = [-(-rows * k // ranks) for k in range(ranks + 1)]
    blocks = [Block((first_owner + k) % ranks, *edges[k : k + 2]) for k in range(ranks)]
    return [block for block in blocks if block.start < block.stop]
