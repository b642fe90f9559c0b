"""Whether the data determine a covariance, and words for when they do not."""

from typing import Any, NamedTuple

import numpy as np

from jaxsel.errors import DataError
from jaxsel.models.repeated.matrices import block_diagonal, flat, whitener
from jaxsel.models.repeated.structures import Covariance, Structure
from jaxsel.models.repeated.subjects import Subjects
from jaxsel.numerics.linalg import outer

# The least information in any direction of θ, as a share of one complete subject's. A direction
# that the data miss has only rounding error, and one that runs off to a limit soon has less.
LEAST_INFORMATION = 1e-4
# A matrix is singular if some visit has less of its variance than this left, given the earlier
# ones. The Hessian has the square of this in its condition, which leaves it four digits.
_LEAST_UNEXPLAINED = 1e-6
# A visit is named if it has this share of the largest part in the trouble.
_NAMED_SHARE = 0.1
_MOST_NAMED = 6


class Labels(NamedTuple):
    """The user's names. `by` is the groups' column, and `argument` the option that gave it."""

    visit: str
    visits: list[Any]
    by: str | None = None
    groups: list[Any] = [None]
    argument: str = "by"


def standard_steps(covariance: Covariance) -> np.ndarray:
    """Columns of θ, along each of which one subject with every visit has unit information."""
    lower = whitener(covariance.matrix)[:, None]
    slopes = flat(lower @ covariance.slopes @ lower.mT)
    return np.asarray(block_diagonal(whitener(slopes @ slopes.mT / 2).mT))


def is_singular(matrices: np.ndarray, negligible: float) -> np.ndarray:
    """For each matrix, given the variance that rounding alone could leave."""
    least = np.maximum(_LEAST_UNEXPLAINED * matrices.diagonal(0, -2, -1), negligible)
    return np.asarray(~(whitener(matrices).diagonal(0, -2, -1) ** 2 * least < 1).all(-1))


def _simpler(structure: Structure, labels: Labels, is_variance: bool) -> str:
    options = [f"one matrix for all, without {labels.argument}="] if labels.by else []
    if structure.name == "unstructured" and not is_variance and structure.visits > 2:
        options.append('covariance="ar1" or "compound_symmetry", with heterogeneous=True')
    elif structure.name == "unstructured":
        options.append('covariance="compound_symmetry" or "ar1"')
    elif structure.name in ("toeplitz", "antedependence") and not is_variance:
        options.append('covariance="ar1" or "compound_symmetry"')
    elif structure.heterogeneous:
        options.append("heterogeneous=False")
    if not options:
        return "No structure is simpler: use fewer terms, or analyse one visit with js.glm."
    return f"Choose a simpler structure, such as {'; or '.join(options)}. Or leave out a visit."


def _listed(labels: Labels, positions: Any) -> str:
    names = [repr(labels.visits[each]) for each in positions]
    if len(names) > _MOST_NAMED:
        names[_MOST_NAMED - 2 : -1] = ["..."]
    *first, last = names
    return f"{labels.visit} {', '.join(first)} and {last}" if first else f"{labels.visit} {last}"


def _named(sizes: np.ndarray) -> np.ndarray:
    return np.flatnonzero(sizes >= _NAMED_SHARE * sizes.max())


class Trouble(NamedTuple):
    """What a message is made from."""

    subjects: Subjects
    structure: Structure
    labels: Labels

    def _error(self, group: int, cause: str, is_variance: bool) -> DataError:
        labels = self.labels
        where = f" where {labels.by} is {labels.groups[group]!r}" if labels.by else ""
        name = self.structure.title
        remedy = _simpler(self.structure, labels, is_variance)
        return DataError(
            f"The data cannot determine the {name} covariance{where}: {cause}. {remedy}"
        )

    def _seen(self, group: int) -> tuple[np.ndarray, np.ndarray]:
        own = self.subjects.group == group
        return self.subjects.observed[own], self.subjects.weight[own]

    def _count(self, group: int, visits: np.ndarray) -> str:
        observed, weight = self._seen(group)
        count = round(weight @ observed[:, visits].all(1))
        subjects = "1 subject has" if count == 1 else f"{count:,} subjects have"
        return f"{subjects} {'an outcome there' if len(visits) == 1 else 'outcomes at all of them'}"

    def singular(self, group: int, matrix: np.ndarray, usual: np.ndarray) -> DataError:
        """The likelihood rises as some combination of visits loses its variance."""
        scaled = matrix / np.sqrt(outer(np.maximum(np.diag(matrix), usual)))
        visits = _named(np.abs(np.linalg.eigh(np.nan_to_num(scaled)).eigenvectors[:, 0]))
        what = "the outcome" if len(visits) == 1 else "a combination of the outcomes"
        cause = (
            f"the model fits {what} at {_listed(self.labels, visits)} all but perfectly, and "
            f"{self._count(group, visits)}"
        )
        return self._error(group, cause, len(visits) == 1)

    def flat(self, covariance: Covariance, direction: np.ndarray) -> DataError:
        """The likelihood does not change along this `direction` of θ."""
        matrices = np.asarray(covariance.matrix)
        moves = np.einsum("ga,gajk->gjk", direction.reshape(len(matrices), -1), covariance.slopes)
        moves = np.abs(moves) / np.sqrt(outer(matrices.diagonal(0, 1, 2)))
        group = int(moves.max((1, 2)).argmax())
        observed, move = self._seen(group)[0].astype(float), moves[group]
        unseen = (observed.T @ observed == 0) & (move >= _NAMED_SHARE * move.max())
        if len(empty := np.flatnonzero(np.diag(unseen))):
            cause = f"no subject has an outcome at {_listed(self.labels, empty)}"
            return self._error(group, cause, True)
        if unseen.any():
            pair = np.unravel_index((move * unseen).argmax(), move.shape)
            cause = f"no subject has outcomes at both {_listed(self.labels, sorted(pair))}"
            return self._error(group, cause, False)
        visits = _named(move.max(1))
        sparsest = visits[[observed.sum(0)[visits].argmin()]]
        # One visit with too few outcomes leaves its covariances with all the others open.
        others = np.delete(np.delete(move, sparsest, 0), sparsest, 1)
        if others.max() < _NAMED_SHARE * move.max():
            visits = sparsest
        cause = (
            f"too little is left to learn it from at {_listed(self.labels, visits)} once the mean "
            f"is fitted, and {self._count(group, visits)}"
        )
        return self._error(group, cause, len(visits) == 1)
