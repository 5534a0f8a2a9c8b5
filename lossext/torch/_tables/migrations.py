"""Opening what release 0.2.0 stored.

Its tables were no parameters. The module held a `lossext.Tables`, and its state dict had the keys
"weights.<table>" and "optimizers.<table>.<step, an option or an array of state>".
"""

from collections import defaultdict
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import Parameter

from ..._embeddings.features import Layout
from ..._embeddings.tables import Tables
from .._bridge.tensors import to_tensor
from .binding import group_of, option_names, state_of
from .claims import Claims
from .views import Views
from .weights import Weights


def rename_tables_of_0_2(state_dict: dict[str, Any], prefix: str, weights: Weights) -> None:
    """A key held the table's name even if no parameter can have it."""
    for name in weights:
        old, new = f"{prefix}weights.{name}", f"{prefix}weights.{weights.key_of(name)}"
        if old in state_dict:
            state_dict[new] = state_dict.pop(old)


def load_optimizer_of_0_2(
    state_dict: dict[str, Any], prefix: str, claims: Claims, optimizer: Any
) -> None:
    """Move the optimizers' entries from a module's state dict to its optimizer.

    Those of another rule stay, as unexpected. Those of a table that is only served are dropped, and
    the table is frozen, since a program of that release counts on no optimizer reaching it.
    """
    found: dict[str, dict[str, Any]] = defaultdict(dict)
    for key in state_dict:
        if key.startswith(start := f"{prefix}optimizers."):
            name, _, entry = key.removeprefix(start).rpartition(".")
            found[name][entry] = state_dict[key]
    weights = claims.weights
    for name in found.keys() & weights.keys() if optimizer is None else ():
        if (table := weights.parameter(name)) is not None and table.requires_grad:
            table.requires_grad_(False)
            claims.undecided.add(name)
    used, groups, states = set(weights), [], {}
    for index, group in enumerate(optimizer.param_groups if optimizer and found else ()):
        entries, options = dict(found.get(group["name"], {})), option_names(group)
        groups.append(group | {"params": [index]})
        if entries.keys() >= {"step", *options}:
            groups[index] |= {option: _as_option(entries.pop(option)) for option in options}
            states[index] = entries
        else:
            used.remove(group["name"])
    if states:
        optimizer.load_state_dict({"state": states, "param_groups": groups})
    for name in used & found.keys():
        for entry in found[name]:
            del state_dict[f"{prefix}optimizers.{name}.{entry}"]


def _as_option(stored: Tensor) -> object:
    return tuple(stored.tolist()) if stored.ndim else stored.item()


def state_dict_of_0_2(tables: torch.nn.Module) -> dict[str, Tensor]:
    """The state dict that `tables` had in release 0.2.0, which held the optimizer's too.

    `torch.distributed.checkpoint` reads only the keys that it is asked for. So let it load a
    checkpoint of that release into this dict, and then pass the dict to `tables.load_state_dict`.

    Parameters
    ----------
    tables : lossext.torch.nn.Tables or ShardedTables
        Made with the same arguments as those that were saved.

    Returns
    -------
    dict of str to Tensor
        Views of the tables and of their optimizer's state, and that optimizer's options.

    Examples
    --------
    >>> tables = nn.Tables({"user": (100, 8)}, optimizer=lossext.optim.Adagrad)
    >>> list(lossext.torch.distributed.state_dict_of_0_2(tables))[:3]
    ['weights.user', 'optimizers.user.step', 'optimizers.user.sum']
    """
    module: Any = tables
    own, weights = module.state_dict(), module.weights
    old = {f"weights.{name}": own.pop(f"weights.{weights.key_of(name)}") for name in weights}
    old.update(own)  # whatever a subclass has added
    stored = module._optimizer.state_dict() if module._optimizer else {"param_groups": []}
    for index, group in enumerate(stored["param_groups"]):
        entries = stored["state"][index] | {name: group[name] for name in option_names(group)}
        for key, value in entries.items():
            tensor = value if isinstance(value, Tensor) else to_tensor(np.array(value))
            old[f"optimizers.{group['name']}.{key}"] = tensor
    return old


def optimizer_pickle_of_0_2(state: dict[str, Any]) -> dict[str, Any]:
    """The groups held the options that were last set, and empty stand-ins for the tables."""
    tables = state["_tables"]
    weights = _weights_of(tables)
    groups, states = [], defaultdict[Tensor, Any](dict)
    for group in state["param_groups"]:
        table, rule = weights[group["name"]], tables.optimizers[group["name"]]
        groups.append(group_of(group["name"], table, rule) | group | {"params": [table]})
        states[table] = state_of(rule)
    own = {"state": states, "param_groups": groups, "weights": weights, "claims": Claims(weights)}
    return {"defaults": state["defaults"], "_loaded_tables": set(), "_loaded_states": set(), **own}


def module_pickle_of_0_2(state: dict[str, Any]) -> dict[str, Any]:
    """Its optimizer has been opened before it, and has made the parameters."""
    state = dict(state)
    tables, optimizer = state.pop("_tables"), state["_optimizer"]
    del state["_anchor"]
    weights = optimizer.weights if optimizer else _weights_of(tables)
    claims = optimizer.claims if optimizer else Claims(weights, undecided=weights)
    stored = tables.__getstate__()
    widths = {name: table.shape[1] for name, table in weights.items()}
    return state | {
        "_modules": {"weights": weights, **state["_modules"]},
        "_layout": Layout(widths, stored["shared"], stored["modes"], None),
        "_claims": claims,
        "_views": Views(),
        "_half_type": None,
        "_last_record": None,
    }


def _weights_of(tables: Tables) -> Weights:
    trained = tables.optimizers
    arrays = tables.weights.items()
    return Weights({name: Parameter(to_tensor(each), name in trained) for name, each in arrays}, 0)
