"""The region where the likelihood is within `depth` of its top, as one contrast sees it.

Near an ordinary maximum the region is an ellipsoid and the contrast nearly flat over it, so one
solve finds each limit. This module says when that holds, and spreads starts when it does not.
"""

from functools import cached_property

import numpy as np

from jaxsel.inference import peaks
from jaxsel.inference.estimand import Estimand
from jaxsel.inference.estimation import Estimate
from jaxsel.inference.objective import Objective
from jaxsel.numerics.drivers import take
from jaxsel.numerics.goals import pin_goal
from jaxsel.numerics.jets import Array, Jet, apply, dot
from jaxsel.numerics.newton import State
from jaxsel.numerics.quadratic import Quadratic

# How far the contrast's gradient may turn, and a solution stray from its predicted place,
# before a second branch has to be looked for. A branch needs a turn of about 0.5.
_TURN, _STRAY = 0.25, 0.25
# Edge points keep this share of the depth in hand.
SLACK = 0.04


class Region:
    def __init__(self, estimate: Estimate, estimand: Estimand, contrast: Jet, depth: float) -> None:
        self.estimate, self.estimand, self.contrast, self.depth = (
            estimate,
            estimand,
            contrast,
            depth,
        )
        self.centre, self.floor = float(contrast.value), estimate.loglik - depth
        error, self.response = peaks.standard_error(estimate.top, contrast)
        self.error = float(error)
        self.limit_points: Array = None  # once they have been looked for

    @cached_property
    def is_simple(self) -> bool:
        return self.estimate.is_regular and 0 < self.error < np.inf

    def predicted(self, roots: Array) -> Array:
        """Where a quadratic likelihood has the contrast `roots` standard errors from its top."""
        return self.estimate.point + roots[:, None] * self.response / self.error

    @cached_property
    def _turn(self) -> float:
        """How fast the contrast's gradient turns, per standard error travelled."""
        if self.estimand.function is None:
            return 0.0
        whitener = _whitener(self.estimate.information, 0.0)
        normal = whitener.T @ self.contrast.gradient / self.error
        bend = whitener.T @ self.contrast.hessian @ whitener / self.error
        # A bend along the gradient alone is only a change of scale, unless it ends in a pole.
        return float(np.linalg.norm(bend - 0.75 * np.outer(normal, normal @ bend), 2))

    @cached_property
    def _clear_depth(self) -> float:
        """How deep the region can go before it meets a rival maximum or a long arm."""
        estimate = self.estimate
        depths = [np.inf, *(estimate.loglik - m.here.loglik.value for m in estimate.maxima[1:])]
        if estimate.scan is not None:
            gaps = (estimate.scan.points - estimate.point).reshape(-1, len(estimate.point))
            drops = estimate.loglik - estimate.scan.values.ravel()
            quadratic = -0.5 * dot(gaps, gaps @ estimate.top.here.loglik.hessian)
            depths += list(drops[quadratic > 3 * drops + 1])
        return float(min(depths))

    def stays_simple(self, roots: Array) -> Array:
        """Whether the region can be trusted to have one branch out to `roots` standard errors."""
        if not self.is_simple:
            return np.zeros(np.shape(roots), bool)
        return (roots * self._turn < _TURN) & (roots**2 / 2 + 0.5 < self._clear_depth)

    def agrees(self, state: State, roots: Array) -> Array:
        """Whether solutions are where the quadratic picture puts them."""
        model = self.estimate.model
        if model.concave and not model.scanned and self.estimand.function is None:
            return np.ones(len(roots), bool)
        gaps = state.here.point - self.predicted(roots)
        return (
            -dot(gaps, gaps @ self.estimate.top.here.loglik.hessian) <= (_STRAY * roots) ** 2 + 1e-6
        )

    def to_edge(self, objective: Objective, base: Array, value: float, steps: Array) -> Array:
        """The farthest point found inside the region along each of `steps` from `base`."""
        target = (1 - SLACK) * (value - self.floor)
        inside, outside, trial = (
            np.zeros(len(steps)),
            np.full(len(steps), np.inf),
            np.ones(len(steps)),
        )
        lanes = np.arange(len(steps))
        for _ in range(10):
            with np.errstate(all="ignore"):
                drop = value - objective.loglik(base + trial[:, None] * steps[lanes]).value
                within = drop < (1 - SLACK / 3) * (value - self.floor)
                guess = trial * np.clip(np.sqrt(target / np.maximum(drop, 1e-9)), 0.2, 2.0)
            inside[lanes[within]], outside[lanes[~within]] = trial[within], trial[~within]
            low, high = inside[lanes], outside[lanes]
            trial = np.where(
                (low < guess) & (guess < high), guess, (low + np.minimum(high, 4 * trial)) / 2
            )
            going = ~(within & (drop > 0.9 * target)) & (low < 8)
            lanes, trial = lanes[going], trial[going]
            if not len(lanes):
                break
        horizon = self.estimate.model.horizon
        room = np.where(
            steps != 0, (horizon - base * np.sign(steps)) / (np.abs(steps) + 1e-300), np.inf
        )
        return base + np.clip(0.9 * room.min(1), 0.0, inside)[:, None] * steps

    @cached_property
    def _survey(self) -> tuple[Array, Array, Array]:
        """Points well inside the region, points on its edge, and the inner point behind each."""
        objective, inner, edges = Objective(self.estimate.model), [], []
        for maximum in self.estimate.maxima:
            room = maximum.here.loglik.value - self.floor
            if room <= 0:
                continue
            # A solve that starts at infinity cannot come back, so step in toward the anchor.
            away = maximum.anchor - maximum.here.point if peaks.escape(maximum).any() else 0.0
            tries = maximum.here.point + np.array([1, 0.9, 0.7, 0.4, 0.1, 0])[:, None] * away
            jets = objective.loglik(tries if np.any(away) else tries[:1])
            first = np.argmax(jets.value > self.floor + room / 2)
            base, (value, _, hessian) = tries[first], take(jets, first)
            whitener = _whitener(
                Quadratic.of(-hessian, maximum.limits.free), 0.02 / (1 + base @ base)
            )
            steps = _directions(whitener, take(self.estimand.jets(base[None]), 0))
            if np.any(away):
                # Toward infinity a contrast can have a branch for each way of getting there.
                scattered = np.random.default_rng(0).normal(size=(16, whitener.shape[1]))
                steps = np.r_[steps, scattered @ whitener.T / np.sqrt(whitener.shape[1])]
            edges.append(
                self.to_edge(objective, base, value, steps * np.sqrt(2 * (value - self.floor)))
            )
            inner.append(base)
        behind = np.repeat(np.arange(len(inner)), [len(edge) for edge in edges])
        if (scan := self.estimate.scan) is not None:
            inner += list(scan.points[scan.values > self.floor + SLACK * self.depth])
        return np.array(inner), np.concatenate(edges), behind

    @cached_property
    def surveyed(self) -> tuple[Array, Array, Array, Array, Array]:
        """The survey, with the contrast at the inner and the edge points."""
        inner, edges, behind = self._survey
        values = self.estimand.jets(np.concatenate([inner, edges])).value
        return inner, edges, behind, values[: len(inner)], values[len(inner) :]

    @cached_property
    def width(self) -> float:
        """Roughly how far the contrast ranges from the middle of the region."""
        if self.stays_simple(np.sqrt(2 * self.depth)):
            return self.error * np.sqrt(2 * self.depth)
        _, _, behind, inner, edge = self.surveyed
        spans = np.abs(edge - inner[behind])
        spans = spans[np.isfinite(spans) & (spans > 1e-14 * np.abs(edge))]
        return float(np.quantile(spans, 0.8)) if len(spans) else 0.0

    def pin_from(
        self, objective: Objective, starts: Array, targets: Array, tolerance: float, max_steps: int
    ) -> State:
        """Hold the contrast at each target in turn, from every start: it may have many branches."""
        each, values = np.repeat(targets, len(starts)), self.estimand.jets(starts).value
        goal = pin_goal(each, each - np.tile(values, len(targets)), self.width / 2, 0.0, tolerance)
        return objective.solve(
            goal, self.estimand, np.tile(starts, (len(targets), 1)), max_steps=max_steps
        )

    def _past_poles(self) -> Array:
        """Points just past any pole that the contrast meets when it is driven to extremes."""
        estimand, starts = self.estimand, np.tile(self.estimate.near_top, (2, 1))
        if estimand.function is None or estimand.is_log or np.isfinite(estimand.range).all():
            return starts[:0]
        misses = np.array([-1e3, 1e3]) * self.width
        goal = pin_goal(self.centre + misses, misses, self.width, 0.0, 1e-2)
        state = Objective(self.estimate.model).solve(goal, estimand, starts, max_steps=40)
        across = [past_pole(state, share) for share in (3.0, 300.0)]
        return np.concatenate(across)[np.isfinite(across).all(-1).ravel()]

    @cached_property
    def spread_starts(self) -> Array:
        """Starts for a constrained solve that may end outside the region."""
        estimate, (inner, edges, behind, _, _) = self.estimate, self.surveyed
        beyond = (3 * edges - 2 * inner[behind])[1::3]
        starts = [inner[:: 1 + len(inner) // 12], edges[::2], beyond, estimate.model.starts[:1]]
        starts += [m.anchor[None] for m in estimate.maxima[1:]]
        if estimate.scan is not None:
            starts.append(estimate.scan.points[0, 0][estimate.scan.values[0, 0] > -np.inf][::2])
        points = np.concatenate([*starts, self._past_poles()])
        return points[(np.abs(points) * estimate.model.free < estimate.model.horizon).all(1)]


def past_pole(state: State, share: float) -> Array:
    """Where a pole of the contrast is very near, `share` times the way to it; NaN elsewhere."""
    value, gradient, hessian = state.here.contrast
    with np.errstate(all="ignore"):
        way = (value / dot(gradient, gradient))[:, None] * gradient
        # For 1/x this curvature is 2; an exponential has 1.
        is_pole = (np.abs(dot(way, apply(hessian, way)) / value - 2) < 0.3) & (
            np.abs(way).max(1) < 0.02
        )
    return np.where(is_pole[:, None], state.here.point + share * way, np.nan)


def _whitener(local: Quadratic, least: float) -> Array:
    """Columns that are one standard error long, for the free coordinates; the weakest first."""
    is_free = local.free_axes
    return (local.axes / np.sqrt(np.maximum(np.abs(local.curvatures), least + 1e-300)))[:, is_free]


def _directions(whitener: Array, contrast: Jet) -> Array:
    """Steps around the planes where the contrast rises, where it bends, and where data are weak."""
    size = whitener.shape[1]
    bends, axes = np.linalg.eigh(np.nan_to_num(whitener.T @ contrast.hessian @ whitener))
    strongest = [axes[:, k] for k in np.argsort(-np.abs(bends))[:2] if bends[k] != 0]
    wanted = [np.nan_to_num(whitener.T @ contrast.gradient), *strongest, *np.eye(size)[:2]]
    frame = np.linalg.qr(np.transpose(wanted[: 4 if strongest else 3]))[0].T
    steps = [frame[:1], -frame[:1]]
    for k, other in enumerate(frame[1:]):
        angles = np.pi * (np.r_[1:6, 7:12] / 6 if k == 0 else np.r_[1, 2, 4, 5] / 3)
        steps.append(np.outer(np.cos(angles), frame[0]) + np.outer(np.sin(angles), other))
    return np.concatenate(steps) @ whitener.T
