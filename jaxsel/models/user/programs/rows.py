"""The proof that a function of many rows treats each alike, and apart from the others.

It is traced for two numbers of rows. The programs must be the same but for one axis of some
arrays, whose length is that number, and no operation may read across that axis or count along it.
So `y - y.mean()`, a lag, `penalty / len(y)` and anything that is not known here all fail.
"""

import math
from typing import Any
from weakref import WeakKeyDictionary

from jax.extend.core import Literal

from jaxsel.models.user.programs.description import INTEGRAL, describe, describe_operation
from jaxsel.models.user.programs.reading import calls_jaxsel, is_sealed, live_equations, subprograms

# With the rows still in the result, and in one piece, these cannot have mixed them.
_SAFE = frozenset(
    """abs acos acosh add add_any and asin asinh atan atan2 atanh bessel_i0e bessel_i1e cbrt ceil
    clamp convert_element_type copy cos cosh digamma div eq erf erf_inv erfc exp exp2 expm1 floor ge
    gt igamma igammac integer_pow is_finite le lgamma log log1p logistic lt max min mul ne neg
    nextafter not optimization_barrier or polygamma pow regularized_incomplete_beta rem round rsqrt
    select_n sign sin sinh sqrt square stop_gradient sub tan tanh xor zeta
    bitcast_convert_type shift_left shift_right_arithmetic shift_right_logical
    cospi log2 polynomial sinpi
    argmax argmin reduce_and reduce_max reduce_min reduce_or reduce_prod reduce_sum dot_general
    broadcast_in_dim concatenate dynamic_slice slice split squeeze stack transpose unstack
    """.split()  # noqa: SIM905
) | {INTEGRAL}
# These are as safe as the programs inside them. A scan over the rows differs in its length.
_CALLS = frozenset({"jit", "custom_jvp_call", "remat2", "cond", "while", "scan"})
# These work along the axes that a parameter names.
_ALONG = {
    **dict.fromkeys(["cumsum", "cumprod", "cummax", "cummin", "cumlogsumexp"], "axis"),
    **dict.fromkeys(["iota", "sort"], "dimension"),
    "rev": "dimensions",
}
# Parameters that only repeat the shape of the result.
_SHAPES = frozenset({"shape", "new_sizes", "limit_indices", "slice_sizes"})
# jaxsel's own functions are long, and traced once for each shape. Each has its last match here.
_MATCHED: WeakKeyDictionary[Any, str] = WeakKeyDictionary()


class _Differs(Exception):
    """The proof fails."""


def _require(condition: bool) -> None:
    if not condition:
        raise _Differs


def _keeps_rows_apart(equation: Any, inputs: list[int | None], axis: int) -> bool:
    """`inputs` and `axis` are where the rows lie in each input and in the first result."""
    name, params = equation.primitive.name, equation.params
    if all(each is None for each in inputs) and name not in ("broadcast_in_dim", "iota"):
        return False  # such as the first n entries of a table
    if name in _ALONG:
        along = params[_ALONG[name]]
        return axis not in (along if isinstance(along, tuple) else (along,))
    if name == "pad":
        return not any(params["padding_config"][axis])
    if name == "reshape":
        before, after = equation.invars[0].aval.shape, equation.outvars[0].aval.shape
        is_in_place = math.prod(before[: inputs[0]]) == math.prod(after[:axis])
        return params["dimensions"] is None and is_in_place
    if name == "gather":
        # A table may be looked up for each row, but no row by an index.
        numbers = params["dimension_numbers"]
        return inputs[0] not in (*numbers.start_index_map, *numbers.collapsed_slice_dims)
    return name in _SAFE


class _Comparison:
    def __init__(self, counts: tuple[int, int]) -> None:
        self._counts = counts

    def _row_axis(self, one: Any, other: Any) -> int | None:
        _require(one.dtype == other.dtype and one.ndim == other.ndim)
        lengths = list(zip(one.shape, other.shape, strict=True))
        differing = [pair for pair in lengths if pair[0] != pair[1]]
        _require(differing in ([], [self._counts]))
        return lengths.index(self._counts) if differing else None

    def programs(self, one: Any, other: Any, is_trusted: bool) -> None:
        """jaxsel's own functions are elementwise, though their loops ask if any row is pending."""
        constants = [describe(list(getattr(each, "consts", ()))) for each in (one, other)]
        _require(constants[0] == constants[1])
        one, other = (getattr(each, "jaxpr", each) for each in (one, other))
        partners: dict[Any, Any] = {}

        def row_axes(first: Any, second: Any, are_new: bool) -> list[int | None]:
            _require(len(first) == len(second))
            for a, b in zip(first, second, strict=True):
                if isinstance(a, Literal):
                    _require(isinstance(b, Literal) and describe(a.val) == describe(b.val))
                elif are_new:
                    partners[a] = b
                else:
                    _require(partners[a] is b)
            return [self._row_axis(a.aval, b.aval) for a, b in zip(first, second, strict=True)]

        row_axes([*one.constvars, *one.invars], [*other.constvars, *other.invars], True)
        steps = live_equations(one), live_equations(other)
        _require(len(steps[0]) == len(steps[1]))
        for a, b in zip(*steps, strict=True):
            inputs = row_axes(a.invars, b.invars, False)
            self._equations(a, b, inputs, row_axes(a.outvars, b.outvars, True), is_trusted)
        row_axes(one.outvars, other.outvars, False)

    def _equations(
        self, a: Any, b: Any, inputs: list[int | None], outputs: list[int | None], is_trusted: bool
    ) -> None:
        _require(a.primitive is b.primitive)
        first, second = describe_operation(a), describe_operation(b)
        _require(all(each.is_exact for each in first.values()))
        if all(axis is None for axis in (*inputs, *outputs)):
            # Even so a call may count the rows inside, and then its program differs.
            _require(first == second)
            return
        is_call = a.primitive.name in _CALLS
        skipped = _SHAPES | {
            key for key in first if is_call and key.endswith(("jaxpr", "branches"))
        }
        _require(all(first[key] == second[key] for key in first.keys() - skipped))
        if is_call:
            is_ours = is_sealed(a) and calls_jaxsel(a)
            for pair in zip(subprograms(a), subprograms(b), strict=True):
                if not is_ours or _MATCHED.get(pair[0]) != describe(pair[1]).text:
                    self.programs(*pair, is_trusted or is_ours)
                if is_ours:
                    _MATCHED[pair[0]] = describe(pair[1]).text
        elif not is_trusted:
            axis = outputs[0]
            _require(
                None not in outputs and axis is not None and _keeps_rows_apart(a, inputs, axis)
            )


def is_row_by_row(one: Any, other: Any, counts: tuple[int, int]) -> bool:
    """Of one function's programs for two different `counts` of rows."""
    try:
        _Comparison(counts).programs(one, other, is_trusted=False)
    except _Differs:
        return False
    return True
