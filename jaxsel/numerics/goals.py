"""The three problems that the solver is set: climb, pin a contrast, and push one to its limit."""

import math
from typing import Any, NamedTuple

from jaxsel.numerics.jets import Array, apply, dot, outer
from jaxsel.numerics.newton import Limits, Place, Plan, Status, movable, propose, reach
from jaxsel.numerics.quadratic import Quadratic


def _verdict(xp: Any, *cases: tuple[Array, Status]) -> Array:
    """The status of the first case that holds."""
    status = int(Status.RUNNING)
    for holds, outcome in reversed(cases):
        status = xp.where(holds, int(outcome), status)
    return status


def _is_stalled(here: Place, limits: Limits) -> Array:
    return ~(limits.radius > 1e-14 * reach(here.point))


def _rounding(value: Array) -> Array:
    return 1e-13 * (1 + abs(value))


def _scaled(factor: Array, matrix: Array) -> Array:
    return factor[..., None, None] * matrix


def _rise(here: Place, there: Place) -> tuple[Array, Array]:
    return there.loglik.value - here.loglik.value, _rounding(here.loglik.value)


def _bend(local: Quadratic, force: Array, length: Array) -> Array:
    """A correction to a step of this `length`, for a term that the quadratic model leaves out."""
    return apply(local.axes, local.newton(force, 0.5 * length + 1e-300)[1])


def _leaps_a_pole(here: Place, there: Place, step: Array, width: Array) -> Array:
    """Whether the contrast moved quite unlike its own quadratic model."""
    value, gradient, hessian = here.contrast
    first, second = dot(gradient, step), 0.5 * dot(step, apply(hessian, step))
    surprise = there.contrast.value - value - first - second
    return (surprise * first < 0) & (abs(surprise) > abs(first) + abs(second) + 0.1 * width)


class Climb(NamedTuple):
    """Maximise the log-likelihood. Far below `rival`, a rough answer will do."""

    tolerance: Array
    rival: Array

    def begin(self) -> tuple[()]:
        return ()

    def plan(self, here: Place, limits: Limits, multipliers: Any, moved: Array) -> Plan:
        xp = here.point.__array_namespace__()
        value, gradient, hessian = here.loglik
        local = Quadratic.of(-hessian, movable(here, limits))
        decrement = local.decrement(gradient, reach(here.point))
        level = decrement < self.tolerance + 0.02 * xp.maximum(self.rival - value, 0.0)
        saddle, stalled = local.is_saddle(decrement), _is_stalled(here, limits)
        # A rule of quadrature that changes between two points leaves a step too small to matter.
        done = (level & ~saddle) | ((limits.radius < 1e-6) & (decrement < 1e-6))
        status = _verdict(xp, (done, Status.CONVERGED), (stalled, Status.STALLED))
        return Plan(*propose(local, gradient, saddle, here, limits), decrement, status, ())

    def gain(self, here: Place, there: Place, plan: Plan) -> tuple[Array, Array]:
        return _rise(here, there)


class QuickClimb(NamedTuple):
    """A climb in compiled code, from near the top. It stalls where the likelihood is not concave.

    `third` is the third derivative of a similar likelihood, or empty. It bends each step as in
    Chebyshev's method, which saves about one step in three.
    """

    tolerance: Array
    third: Array

    def begin(self) -> tuple[()]:
        return ()

    def plan(self, here: Place, limits: Limits, multipliers: Any, moved: Array) -> Plan:
        xp = here.point.__array_namespace__()
        local = Quadratic.by_cholesky(-here.loglik.hessian, limits.free)
        decrement = local.decrement(here.loglik.gradient, reach(here.point))
        step, length, predicted = propose(
            local, here.loglik.gradient, xp.asarray(False), here, limits
        )
        done = decrement < self.tolerance
        if self.third.size:
            force = 0.5 * self.third @ step @ step
            step = step + _bend(local, force, length)
            # What a bent step misses is a small part of the bend itself.
            slight = local.decrement(force, reach(here.point)) < 0.01 * self.tolerance
            done |= slight & (decrement < 100 * self.tolerance) & (length < 0.04)
        status = _verdict(xp, (done, Status.CONVERGED), (xp.isnan(decrement), Status.STALLED))
        return Plan(step, length, predicted, decrement, status, ())

    def gain(self, here: Place, there: Place, plan: Plan) -> tuple[Array, Array]:
        return _rise(here, there)


class Penalty(NamedTuple):
    multiplier: Array
    weight: Array


class Pin(NamedTuple):
    """Maximise the log-likelihood with the contrast at `target`, by an augmented Lagrangian.

    The merit is loglik + multiplier * miss - weight * miss² / 2, with miss = contrast - target.
    """

    target: Array
    scale: Array  # of the contrast's uncertainty
    first: Penalty
    tolerance: Array

    def begin(self) -> Penalty:
        return self.first

    def merit(self, place: Place, penalty: Penalty) -> Array:
        miss = place.contrast.value - self.target
        return place.loglik.value + miss * (penalty.multiplier - 0.5 * penalty.weight * miss)

    def _local(self, here: Place, limits: Limits, penalty: Penalty) -> tuple[Quadratic, Array]:
        loglik, contrast = here.loglik, here.contrast
        pull = penalty.multiplier - penalty.weight * (contrast.value - self.target)
        curvature = _scaled(penalty.weight, outer(contrast.gradient))
        curvature = curvature - loglik.hessian - _scaled(pull, contrast.hessian)
        gradient = loglik.gradient + pull[..., None] * contrast.gradient
        return Quadratic.of(curvature, movable(here, limits)), gradient

    def plan(self, here: Place, limits: Limits, multipliers: Penalty, moved: Array) -> Plan:
        xp = here.point.__array_namespace__()
        multiplier, weight = multipliers
        normal, miss = here.contrast.gradient, here.contrast.value - self.target
        local, gradient = self._local(here, limits, multipliers)
        decrement, violation = local.decrement(gradient, reach(here.point)), weight * miss**2
        # Near the penalised maximum, take the multiplier whose Newton step meets the constraint.
        settled = (decrement < 0.25 + 1e-3 * violation) & ~local.is_saddle(decrement)
        response = local.solve(normal)
        grip = weight * dot(normal, response)
        change = -weight * (miss + dot(gradient, response)) / xp.maximum(grip, 0.2)
        # The grip is near one when the penalty outweighs the likelihood's own curvature.
        firm = abs(grip - 1) < 0.2
        huge = violation > 1e5 * (1 + abs(here.loglik.value))
        met = abs(miss) <= 1e-14 * abs(self.target) + 1e-13 * self.scale
        too_soft = settled & ~firm & ~met & ~huge
        # A penalty far stiffer than that only narrows the valley to be followed.
        too_stiff = settled & (abs(grip - 1) < 1e-4) & (weight > self.first.weight)
        penalty = Penalty(
            xp.where(settled & (firm | ~huge), multiplier + change, multiplier),
            xp.where(too_soft, 10 * weight, xp.where(too_stiff, weight / 10, weight)),
        )
        local, gradient = self._local(here, limits, penalty)
        decrement = local.decrement(gradient, reach(here.point))
        saddle, stalled = local.is_saddle(decrement), _is_stalled(here, limits)
        tolerance = xp.where(limits.radius < 1e-6, xp.maximum(self.tolerance, 1e-5), self.tolerance)
        done = (decrement < tolerance) & ~saddle & (met | (firm & (violation < 10 * tolerance)))
        hopeless = ((decrement < 1e-7 * violation) | stalled) & ~firm & huge
        status = _verdict(
            xp, (done, Status.CONVERGED), (hopeless, Status.UNATTAINABLE), (stalled, Status.STALLED)
        )
        return Plan(*propose(local, gradient, saddle, here, limits), decrement, status, penalty)

    def gain(self, here: Place, there: Place, plan: Plan) -> tuple[Array, Array]:
        before = self.merit(here, plan.multipliers)
        pull = plan.multipliers.multiplier * here.contrast.value
        leaps = _leaps_a_pole(here, there, plan.step, self.scale)
        gain = here.point.__array_namespace__().where(
            leaps, -math.inf, self.merit(there, plan.multipliers) - before
        )
        return gain, _rounding(abs(before) + abs(pull))


def pin_goal(
    targets: Array, misses: Array, scale: Array, multipliers: Array, tolerance: float
) -> Pin:
    """A penalty stiff enough to keep a start on its own branch, and no stiffer."""
    return Pin(targets, scale, Penalty(multipliers, 10 / (misses**2 + 0.3 * scale**2)), tolerance)


class Barrier(NamedTuple):
    price: Array  # how much contrast a unit of log-likelihood buys
    aim: Array  # the slack that the step heads for
    discount: Array  # what the price is multiplied by if the step is taken


class Push(NamedTuple):
    """Move the contrast as far as it goes in direction `sign` while loglik stays above `floor`.

    An interior-point method with merit sign * contrast / price + aim * log(slack). Every point
    that it visits is in the confidence region, so it cannot report a value outside the set.
    """

    sign: Array
    floor: Array
    depth: Array  # from the maximum down to the floor
    width: Array  # a guess at how far the contrast can go
    ceiling: Array  # past this, sign * contrast counts as infinite

    def begin(self) -> Barrier:
        return Barrier(self.width / (2 * self.depth), self.depth, 1 + 0 * self.depth)

    def limit(self, here: Place, plan: Plan) -> Array:
        """The contrast once the last of the slack is spent."""
        slack = here.loglik.value - self.floor + plan.decrement
        return here.contrast.value + self.sign * plan.multipliers.price * slack

    def _local(self, here: Place, limits: Limits, price: Array) -> tuple[Quadratic, Array]:
        loglik, contrast, pull = here.loglik, here.contrast, self.sign / price
        curvature = _scaled(1 / (loglik.value - self.floor), outer(loglik.gradient))
        curvature = curvature - loglik.hessian - _scaled(pull, contrast.hessian)
        gradient = loglik.gradient + pull[..., None] * contrast.gradient
        return Quadratic.of(curvature, movable(here, limits)), gradient

    def plan(self, here: Place, limits: Limits, multipliers: Barrier, moved: Array) -> Plan:
        xp = here.point.__array_namespace__()
        value, inward, hessian = here.loglik
        slack = value - self.floor
        price = multipliers.price * xp.where(moved, multipliers.discount, 1.0)
        # Correct the price to the one at which the two gradients balance best.
        local, gradient = self._local(here, limits, price)
        balance = 1 - dot(inward, local.solve(gradient)) / slack
        # Far from its goal a lane needs a high price, or it would creep along the edge.
        remoteness = xp.sqrt(local.decrement(gradient, reach(here.point)) / self.depth)
        price = price * xp.clip(
            xp.where(balance > 0, balance, 1.0), xp.clip(2 * remoteness, 0.3, 1.0), 10.0
        )
        price = price * xp.where(balance < 2, xp.clip(remoteness, 1.0, 2.0), 1.0)
        local, gradient = self._local(here, limits, price)
        decrement = local.decrement(gradient, reach(here.point))
        saddle, stalled = local.is_saddle(decrement), _is_stalled(here, limits)

        # Close in on the floor only as fast as the other parameters settle.
        least = slack * xp.clip((slack / self.depth) ** 2, 0.003, 0.2)
        most = xp.maximum(slack, xp.clip(0.2 * decrement, 0.03 * self.depth, 0.25 * self.depth))
        aim = xp.where(saddle, most, xp.clip(3 * decrement, least, most))
        gradient = gradient + (aim / slack - 1)[..., None] * inward
        step, length, predicted = propose(local, gradient, saddle, here, limits)
        discount = xp.clip((aim - dot(inward, step)) / slack, 0.003, 1.0)
        discount = xp.where(aim < slack, xp.maximum(discount, aim / slack), 1.0)
        # A second-order correction bends the step along the curved edge of the region.
        sag = xp.maximum(-0.5 * dot(step, apply(hessian, step)), 0.0)
        step = step + _bend(local, (sag / slack)[..., None] * inward, length)

        margin = xp.where(limits.radius < 1e-6, 1e-3, 4e-4) * xp.minimum(self.depth, 1.0)
        is_sharp = (
            (price * slack < margin * self.width) | (slack < 0.01 * margin) | (limits.radius < 1e-6)
        )
        level = decrement < xp.where(limits.radius < 1e-6, margin, 1e-3 * margin)
        status = _verdict(
            xp,
            (~(slack > 0), Status.NOT_FINITE),
            (self.sign * here.contrast.value > self.ceiling, Status.UNBOUNDED),
            (level & (slack < margin) & is_sharp & ~saddle, Status.CONVERGED),
            ((price * (slack + decrement) < 1e-10 * self.width) & ~saddle, Status.EDGE),
            (stalled, Status.STALLED),
        )
        return Plan(step, length, predicted, decrement, status, Barrier(price, aim, discount))

    def gain(self, here: Place, there: Place, plan: Plan) -> tuple[Array, Array]:
        xp = here.point.__array_namespace__()
        price, aim, _ = plan.multipliers
        before, after = here.loglik.value - self.floor, there.loglik.value - self.floor
        advance = self.sign * (there.contrast.value - here.contrast.value) / price
        gain = advance + aim * xp.log(xp.maximum(after, 1e-300) / before)
        rounding = _rounding(
            abs(here.contrast.value) / price / 100 + aim / before * abs(self.floor)
        )
        # Refuse to leap a gap in the region, or a pole of the contrast.
        leaving, arriving = (dot(p.loglik.gradient, plan.step) for p in (here, there))
        midway = (before + after) / 2 + (leaving - arriving) / 8
        sound = (after > 0) & (midway > 0) & ~_leaps_a_pole(here, there, plan.step, self.width)
        return xp.where(sound, gain, -xp.inf), rounding
