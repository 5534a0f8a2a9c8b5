from ..pointwise.formula import PointwiseFormula
from .tiles import RowFormula

def on_tiles(formula: PointwiseFormula) -> RowFormula: ...
