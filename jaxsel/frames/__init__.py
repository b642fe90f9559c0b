"""The one checked path from data frames and formulas to float64 arrays."""

from jaxsel.frames.formulas.design import Design, learn_design
from jaxsel.frames.formulas.formula import Formula, read_formula
from jaxsel.frames.formulas.rank import triangular_factor
from jaxsel.frames.longitudinal.visits import Visits, read_visits
from jaxsel.frames.outcome import count_recorded, outcome_columns, read_outcome
from jaxsel.frames.snapshot import is_frame, read_table
from jaxsel.frames.table import Table, WeightType, pattern_table

__all__ = [
    "Design",
    "Formula",
    "Table",
    "Visits",
    "WeightType",
    "count_recorded",
    "is_frame",
    "learn_design",
    "outcome_columns",
    "pattern_table",
    "read_formula",
    "read_outcome",
    "read_table",
    "read_visits",
    "triangular_factor",
]
