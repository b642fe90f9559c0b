"""The parameter of a user's model that measures departure from missing at random."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from jaxsel.errors import DataError, suggestion
from jaxsel.models.model import Model
from jaxsel.models.parameters import REAL, Bounds, flat_names, unflatten
from jaxsel.models.sensitivity import Instruments, stated_departure
from jaxsel.models.user.constraints import Unconstrained, fixed_values
from jaxsel.models.user.tied import innermost

UNKNOWN_INSTRUMENTS = Instruments(None)
# The other columns of a sensitivity analysis.
_TAKEN_NAMES = ("estimate", "se", "lower", "upper", "shift", "loglik", "detail", "flags", "reason")


def check_departure(departure: Any, init: Mapping[str, Any], others: tuple[str, ...] = ()) -> None:
    """`others` are the names of any parameters that are not in `init`."""
    layout = tuple((name, np.shape(value)) for name, value in init.items())
    known = list(dict.fromkeys([*init, *flat_names(layout), *others]))
    if not isinstance(departure, str) or departure not in known:
        raise DataError(
            f"departure must name a parameter, but there is no {departure!r}. "
            + suggestion(departure, known)
        )
    if departure.partition("[")[0] in _TAKEN_NAMES:
        raise DataError(
            f"departure={departure!r} has the name of another column of a sensitivity analysis. "
            "Rename that parameter."
        )


class Departure(NamedTuple):
    """One number, or the elements of a vector.

    Attributes:
        places: Their coefficients, each of which decides one of them and nothing else.
        values: Where they are held; None if they are estimated.
    """

    label: str
    names: tuple[str, ...]
    places: np.ndarray
    bounds: Bounds = REAL
    values: np.ndarray | None = None

    @classmethod
    def of_term(cls, name: str, place: int, value: float | None) -> Self:
        return cls(name, (name,), np.array([place]), REAL, None if value is None else np.r_[value])

    @classmethod
    def among(cls, space: Unconstrained, label: str, fixed: Mapping[str, Any]) -> Self:
        """`space` has released it from `fixed`, and has the model's last coefficients."""
        chosen = np.flatnonzero(fixed_values(space.layout, {label: 0}) == 0)
        positions = unflatten(space.layout, np.arange(len(space.fixed)))
        whole = next(name for name, own in positions.items() if chosen[0] in own)
        is_tied = whole in space.constraints and innermost(space.constraints[whole]).event_dim
        ranges = {space.bounds[k] for k in chosen}
        if is_tied or len(ranges) > 1 or (label == whole and positions[whole].ndim > 1):
            raise DataError(
                f"departure={label!r} must be a number, or a vector whose elements have one range "
                "and are not tied to each other."
            )
        [(low, high)] = ranges
        if not low < 0 < high:
            raise DataError(
                f"departure={label!r} is taken to be zero at missing at random, but its range is "
                f"from {low:g} to {high:g}. Write the model so that zero is strictly inside, as "
                "with the logarithm of an odds ratio."
            )
        values = np.take(fixed_values(space.layout, fixed), chosen)
        is_free = np.isnan(values)
        if is_free.any() and not is_free.all():
            raise DataError(f"fixed must hold all of the departure {label!r}, or none of it.")
        if ((values <= low) | (values >= high)).any():
            raise DataError(f"fixed[{label!r}] must be strictly between {low:g} and {high:g}.")
        from_end = unflatten(space.raw_layout, np.arange(-len(space.start), 0))[whole]
        places = from_end.ravel()[chosen - positions[whole].min()]
        names = tuple(flat_names(space.layout)[k] for k in chosen)
        return cls(label, names, places, (low, high), None if is_free.any() else values)

    @property
    def _line(self) -> tuple[float, float]:
        """Its coefficient at missing at random, and for each step of its coordinate.

        They follow from numpyro's maps onto an interval and a half-line.
        """
        low, high = self.bounds
        if np.isinf(low):
            return (0.0, 1.0) if np.isinf(high) else (np.log(high), -1.0)
        return (np.log(-low), 1.0) if np.isinf(high) else (np.log(-low / high), 2.0)

    def added_to(
        self,
        model: Model,
        instruments: Instruments = UNKNOWN_INSTRUMENTS,
        unit: float = 1.0,
        has_shifts: bool = False,
    ) -> Model:
        """`model` has an unscaled space. `unit` serves if the likelihood does not show one."""
        space, (at_random, slope), known = model.space, self._line, model.parameters
        indices = space.basis[self.places].argmax(1)
        parameter = stated_departure(indices, self.names, self.label, self.bounds, instruments)
        parameter = replace(parameter, has_shifts=has_shifts)
        if self.bounds == REAL:
            parameter, slope = parameter.with_unit(unit), unit
        origin, basis, starts = space.origin.copy(), space.basis.copy(), space.starts.copy()
        starts[:, indices] = (space.coefficients(starts)[:, self.places] - at_random) / slope
        origin[self.places], basis[self.places, indices] = at_random, slope
        # The first start is where the scan sets out, so init itself comes second.
        if self.values is None and not np.allclose(starts[0, indices], 0):
            starts = np.concatenate([starts[:1], starts])
        starts[0, indices] = 0.0
        space = space._replace(origin=origin, basis=basis, starts=starts)
        space = parameter.confine(space, self.values)
        if not space.free.any():
            raise DataError("There is nothing to estimate: all of init is fixed.")
        is_held = np.isin(known.names, self.names) & (self.values is not None)
        return replace(
            model,
            space=space,
            sensitivity=parameter,
            parameters=replace(known, fixed=known.fixed | is_held),
            traits=replace(model.traits, n_coefficients=int(space.free.sum())),
        )
