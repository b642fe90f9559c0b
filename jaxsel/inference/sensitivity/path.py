"""Refits along one line of departures, each of which sets out from those before it."""

from dataclasses import dataclass, field

import numpy as np

from jaxsel.inference.mle.scan import tangents
from jaxsel.inference.sensitivity.refits import FixedRefits, GridFits
from jaxsel.numerics.batching import take
from jaxsel.numerics.types import TINY


@dataclass(eq=False)
class Path:
    """The `moving` coordinates are all at one position, and the rest are `held`.

    A request for a single position must lie between earlier ones. Like the inside of a grid, it is
    searched for other modes only if the steepest departures have shown any.
    """

    refits: FixedRefits
    held: np.ndarray
    moving: np.ndarray
    _known: dict[float, np.ndarray] = field(default_factory=dict)  # a mode and its tangent
    _has_several_modes: bool = False

    def _predicted(self, positions: np.ndarray) -> np.ndarray:
        """By the cubic between two known modes, or the tangent beyond the last."""
        known = np.array(sorted(self._known))
        points, slopes = np.stack([self._known[each] for each in known], 1)
        above = np.searchsorted(known, positions)
        low, high = np.maximum(above - 1, 0), np.minimum(above, len(known) - 1)
        gone, width = (positions - known[low])[:, None], (known[high] - known[low])[:, None]
        share = np.where(width > 0, gone / (width + TINY), 0.0)
        miss = points[high] - points[low] - width * slopes[low]
        turn = width * (slopes[high] - slopes[low])
        bend = 3 * miss - turn + share * (turn - 2 * miss)
        return points[low] + gone * slopes[low] + share**2 * bend

    def _remember(self, positions: np.ndarray, fits: GridFits) -> None:
        modes, direction = take(fits.modes, fits.is_regular), np.zeros(fits.model.space.size)
        direction[self.refits.parameter.indices] = self.moving
        slopes = tangents(-modes.information, modes.free, np.tile(direction, (len(modes.point), 1)))
        found = np.stack([modes.point, slopes], 1)
        self._known.update(zip(positions[fits.is_regular].tolist(), found, strict=True))

    def at(self, positions: np.ndarray) -> GridFits:
        grid, is_plain = np.where(self.moving, positions[:, None], self.held), self._is_plain
        starts = self._predicted(positions) if is_plain else None
        fits = self.refits.at(grid, starts, is_searched=len(positions) > 1 or not is_plain)
        self._has_several_modes |= bool(fits.searched)
        self._remember(positions, fits)
        if not self._has_several_modes:
            self.refits.expect(fits.modes.point[fits.is_regular])
        return fits

    @property
    def _is_plain(self) -> bool:
        return bool(self._known) and not self._has_several_modes
