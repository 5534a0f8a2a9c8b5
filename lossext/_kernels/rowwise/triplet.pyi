from .tiles import RowFormula

def triplet(
    *, margin: float, p: float, eps: float, swap: bool, flat_corner: bool = False
) -> RowFormula: ...
