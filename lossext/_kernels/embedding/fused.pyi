from ..._core.arrays import Array
from .bags import Bags
from .updates import Updater

def step(
    updaters: list[Updater], table_of: tuple[int, ...], lookups: list[Bags], upstreams: list[Array]
) -> None: ...
