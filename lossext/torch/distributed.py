"""Embedding tables whose rows are spread over the ranks of `torch.distributed`."""

from ._tables.sharded import ShardedTables

__all__ = ["ShardedTables"]
ShardedTables.__module__ = __name__
