"""The profile-likelihood confidence set: the image of the region under the contrast.

1. If the region is an ellipsoid, over which the contrast does not bend (`probes`), one Newton
   solve finds each limit (`local`).
2. Otherwise each connected part of it holds a mode, and maps to an interval. So solves start from
   points around every mode (`starts`), and each gives a segment of the set (`extremes`).
   One that stops early has met infinity (`unbounded`) or a kink (`kinks`), or has failed.
3. The set is the union of the segments (`ends`).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxsel.inference.mle.mode import NO_CANDIDATE, Candidate
from jaxsel.inference.profile.ellipsoid import Ellipsoid
from jaxsel.inference.profile.ends import End, Piece, Verdict, union
from jaxsel.inference.profile.extremes import GlobalSearch
from jaxsel.inference.profile.local import SIGNS, LocalSearch
from jaxsel.inference.profile.region import Region
from jaxsel.inference.profile.starts import Survey, survey
from jaxsel.numerics.batching import take


class ConfidenceSet(NamedTuple):
    """On the working scale. A failed end holds the farthest value that was reached."""

    pieces: list[Piece]
    best: Candidate = NO_CANDIDATE


@dataclass(frozen=True, eq=False)
class Profile:
    """The profile of one contrast, with the work that its limits and its curve share."""

    region: Region

    @cached_property
    def local(self) -> LocalSearch:
        region = self.region
        own = Ellipsoid.at(region.mle.mode, region.contrast, region.se, region.cov_gradient)
        depth = np.array([region.mle.unimodal_depth])
        return LocalSearch(region.objective, region.estimand, take(own, None), depth)

    @cached_property
    def is_ellipsoid(self) -> bool:
        return bool(self.local.reaches(np.zeros(2, int), SIGNS * self.region.root).all())

    @cached_property
    def _survey(self) -> Survey:
        return survey(self.region)

    @cached_property
    def width(self) -> float:
        """Roughly how far the contrast ranges from the middle of the region."""
        return self.region.se * self.region.root if self.is_ellipsoid else self._survey.width()

    @cached_property
    def search(self) -> GlobalSearch:
        return GlobalSearch(self.region, self._survey, self.width)

    def confidence_set(self) -> ConfidenceSet:
        if self.width == 0:
            return self._single_value("boundary")
        if not self.region.mle.converged:
            return self._single_value("failed")
        [limits], _ = self.local.limits(np.zeros(1, int), np.array([2 * self.region.half_cutoff]))
        if not np.isnan(limits).any():
            return ConfidenceSet([Piece(*(End(value, "crossing") for value in limits.tolist()))])
        segments, best = self.search.extremes
        pieces = union(segments.pieces(), self.width)
        return ConfidenceSet(pieces, best) if pieces else self._single_value("failed")

    def _single_value(self, verdict: Verdict) -> ConfidenceSet:
        end = End(self.region.centre, verdict)
        return ConfidenceSet([Piece(end, end)])
