"""Points spread over every part of a region that is not an ellipsoid, to start solves from."""

from typing import NamedTuple

import numpy as np

from jaxsel.inference.mle.mode import Mode
from jaxsel.inference.profile.probes import probe
from jaxsel.inference.profile.region import START_SLACK, Region, whitener
from jaxsel.inference.profile.unbounded import past_poles
from jaxsel.numerics.batching import take
from jaxsel.numerics.derivatives import Derivatives
from jaxsel.numerics.types import TINY, Array
from jaxsel.optimize import Quadratic
from jaxsel.optimize.poles import is_on_pole

# The search for the edge along a ray. A start need only be near it: each try rescales the step
# as a quadratic would, by a factor within these, and this share of the wanted drop is enough.
_EDGE_TRIES = 10
_RESCALING = (0.2, 2.0)
_NEAR_EDGE = 0.9
# A ray is followed to at most this many times its first step, and this share of the way to a bound.
_LONGEST_RAY = 8
_SHORT_OF_BOUND = 0.9
# A smaller drop is rounding error.
_LEAST_DROP = 1e-9
# Shares of the way from a mode at infinity back to its restart point, tried in turn.
_TOWARD_RESTART = np.array([1, 0.9, 0.7, 0.4, 0.1, 0])
# Rays from there and from the mode itself lead to different branches of a nonlinear contrast. With
# this few coordinates, one plane of rays holds every direction.
_FEW_COORDINATES = 2
# Flat directions are given this information over the point's squared length, so that a ray along
# one is about ten times that length.
_LEAST_INFORMATION = 0.02
# Toward infinity a contrast can have a branch for each way of getting there, so rays are added.
_RANDOM_RAYS = 16
# The rays' angles from the contrast's gradient: finer in the plane that matters most.
_FIRST_PLANE = np.pi * np.r_[1:6, 7:12] / 6
_OTHER_PLANES = np.pi * np.r_[1, 2, 4, 5] / 3
# This many probes are kept for each reason.
_PROBES_KEPT = 2
# The width is this quantile of the contrast's changes along the rays, so that no pole sets it.
_WIDTH_QUANTILE = 0.8
# A smaller relative change in the contrast is rounding error.
_LEAST_CHANGE = 1e-14


class Survey(NamedTuple):
    """Points well inside the region and near its edge, with the contrast at each.

    `source` is, for each edge point, the inner point from which its ray set out. They are
    connected if all surround one mode.
    """

    inner: np.ndarray
    edge: np.ndarray
    source: np.ndarray
    inner_values: np.ndarray
    edge_values: np.ndarray
    edge_on_pole: np.ndarray
    is_connected: bool

    def width(self) -> float:
        """Roughly how far the contrast ranges from the middle of the region."""
        changes = np.abs(self.edge_values - self.inner_values[self.source])
        changes = changes[
            ~self.edge_on_pole
            & np.isfinite(changes)
            & (changes > _LEAST_CHANGE * np.abs(self.edge_values))
        ]
        return float(np.quantile(changes, _WIDTH_QUANTILE)) if len(changes) else 0.0


def toward_edge(
    region: Region, base: Array, loglik: float, steps: Array, farthest: float = _LONGEST_RAY
) -> np.ndarray:
    """The farthest point found inside the region along each of `steps` from `base`."""
    slack = loglik - region.loglik_threshold
    wanted_drop, most_drop = (1 - START_SLACK) * slack, (1 - START_SLACK / 3) * slack
    inside, outside = np.zeros(len(steps)), np.full(len(steps), np.inf)
    live, trial = np.arange(len(steps)), np.ones(len(steps))
    for _ in range(_EDGE_TRIES):
        with np.errstate(all="ignore"):
            drop = loglik - region.objective.loglik(base + trial[:, None] * steps[live]).value
            is_inside = drop < most_drop
            guess = trial * np.clip(
                np.sqrt(wanted_drop / np.maximum(drop, _LEAST_DROP)), *_RESCALING
            )
        inside[live[is_inside]] = trial[is_inside]
        outside[live[~is_inside]] = trial[~is_inside]
        low, high = inside[live], outside[live]
        bisected = (low + np.minimum(high, 2 * _RESCALING[1] * trial)) / 2
        trial = np.where((low < guess) & (guess < high), guess, bisected)
        going = ~(is_inside & (drop > _NEAR_EDGE * wanted_drop)) & (low < farthest)
        live, trial = live[going], trial[going]
        if not len(live):
            break
    room = (region.mle.model.space.bound - base * np.sign(steps)) / (np.abs(steps) + TINY)
    longest = _SHORT_OF_BOUND * np.where(steps != 0, room, np.inf).min(1)
    return np.asarray(base + np.clip(longest, 0.0, inside)[:, None] * steps)


def _rays(axes: Array, contrast: Derivatives) -> np.ndarray:
    """Unit steps around the planes where the contrast rises, where it bends, and data are weak."""
    _, gradient, hessian = (np.where(np.isfinite(each), each, 0.0) for each in contrast)
    eigenvalues, eigenvectors = np.linalg.eigh(axes.T @ hessian @ axes)
    strongest = np.argsort(-np.abs(eigenvalues))[:2]
    curved = [eigenvectors[:, k] for k in strongest if eigenvalues[k] != 0]
    wanted = [axes.T @ gradient, *curved, *np.eye(axes.shape[1])[:2]]
    first, *others = np.linalg.qr(np.transpose(wanted[: 4 if curved else 3]))[0].T
    rays = [first[None], -first[None]]
    for k, other in enumerate(others):
        angles = _OTHER_PLANES if k else _FIRST_PLANE
        rays.append(np.outer(np.cos(angles), first) + np.outer(np.sin(angles), other))
    return np.concatenate(rays) @ np.asarray(axes).T


def _probed(region: Region, base: Array, loglik: float, axes: Array) -> np.ndarray:
    """Points of the region toward which a user's function is least, is greatest, and bends most."""
    distance = np.sqrt(2 * (1 - START_SLACK) * (loglik - region.loglik_threshold))
    steps, values, _, turn = probe(region.estimand, region.mle.model.space, base, axes, distance)
    chosen = [np.argsort(key)[:_PROBES_KEPT] for key in (values, -values, -turn)]
    return toward_edge(region, base, loglik, steps[np.unique(chosen)], farthest=1.0)


def _off_pole(region: Region, base: Array, edge: np.ndarray) -> Array:
    """The first point between `base` and the edge at which the contrast is not on a pole."""
    tries = np.r_[base[None], (base + edge) / 2]
    return tries[np.argmin(is_on_pole(region.contrast_at(tries)))]


def _centres(region: Region, mode: Mode) -> np.ndarray:
    """Finite points near a mode, from which rays set out."""
    if not mode.diverges:
        return np.asarray(mode.point[None])
    tries = mode.point + _TOWARD_RESTART[:, None] * (mode.restart - mode.point)
    is_high = region.objective.loglik(tries).value > (region.loglik_threshold + mode.loglik) / 2
    first = tries[np.argmax(is_high)]
    is_enough = region.estimand.is_linear or mode.free.sum() <= _FEW_COORDINATES
    return np.array([first] if is_enough or (first == mode.point).all() else [first, mode.point])


def _around(region: Region, mode: Mode, base: Array, seed: int) -> tuple[Array, np.ndarray]:
    """A point at or beside `base`, and points near the edge of its part of the region."""
    loglik, _, hessian = take(region.objective.loglik(base[None]), 0)
    least = _LEAST_INFORMATION / (1 + float(base @ base))
    axes = whitener(Quadratic.of(-hessian, mode.free), least)
    contrast = region.contrast_at(base[None])
    rays = _rays(axes, take(contrast, 0))
    if mode.diverges and (mode.restart != mode.point).any():
        random = np.random.default_rng(seed).normal(size=(_RANDOM_RAYS, axes.shape[1]))
        rays = np.r_[rays, random @ axes.T / np.sqrt(axes.shape[1])]
    steps = rays * np.sqrt(2 * (loglik - region.loglik_threshold))
    edge = toward_edge(region, base, float(loglik), steps)
    if region.estimand.is_arbitrary:
        edge = np.r_[edge, _probed(region, base, float(loglik), axes)]
    return _off_pole(region, base, edge) if is_on_pole(contrast)[0] else base, edge


def survey(region: Region) -> Survey:
    modes = [mode for mode in region.mle.modes if not mode.loglik <= region.loglik_threshold]
    found = [
        _around(region, mode, centre, seed)
        for mode in modes
        for seed, centre in enumerate(_centres(region, mode))
    ]
    bases, edges = zip(*found, strict=True)
    inner, edge = np.array(bases), np.concatenate(edges)
    source = np.repeat(np.arange(len(bases)), [len(each) for each in edges])
    if (scan := region.mle.scan) is not None:
        is_inside = scan.logliks > region.loglik_threshold + START_SLACK * region.half_cutoff
        inner = np.concatenate([inner, scan.points[is_inside]])
    contrast = region.contrast_at(np.concatenate([inner, edge]))
    values = np.split(np.asarray(contrast.value), [len(inner)])
    on_pole = is_on_pole(contrast)[len(inner) :]
    return Survey(inner, edge, source, values[0], values[1], on_pole, len(modes) == 1)


def constrained_starts(region: Region, found: Survey, width: float) -> np.ndarray:
    """Starts for a constrained solve, which may end outside the region.

    Neighbouring rays lead to the same branch, so only some are used.
    """
    mle, space = region.mle, region.mle.model.space
    beyond = 3 * found.edge - 2 * found.inner[found.source]
    starts = [found.edge[::2], beyond[1::3], *(mode.restart[None] for mode in mle.modes[1:])]
    points = np.concatenate([*starts, past_poles(region, width)])
    return points[(np.abs(points) * space.free < space.bound).all(1)]
