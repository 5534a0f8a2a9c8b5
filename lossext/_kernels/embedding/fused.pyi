from ..._core.arrays import Array
from .bags import Bags
from .updater import Updater

def step(
    updaters: list[Updater], table_of: tuple[int, ...], lookups: list[Bags], upstreams: list[Array]
) -> None: ...
