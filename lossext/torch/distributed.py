"""Embedding tables whose rows are spread over the ranks of `torch.distributed`."""

from ._tables.migrations import state_dict_of_0_2
from ._tables.sharded import ShardedTables

__all__ = ["ShardedTables", "state_dict_of_0_2"]
ShardedTables.__module__ = state_dict_of_0_2.__module__ = __name__
