"""Digests of the user's own numbers, which no machine or release rounds differently."""

import re

from jaxsel.frames.column import Column
from jaxsel.frames.sample import Sample
from jaxsel.models.model import Model
from jaxsel.models.user.function_likelihood import UserLikelihood
from jaxsel.numerics.fingerprint import digest, digest_of_numbers


def _of_column(column: Column) -> str:
    if column.is_numeric:
        return digest_of_numbers(column.values)
    codes, levels = column.factorize()
    return digest(digest_of_numbers(codes), *map(str, levels))


def data_digests(sample: Sample, model: Model) -> dict[str, str]:
    """By name: each column that the model reads, or each array that its function is given."""
    if sample.outcome is None:
        assert isinstance(model.likelihood, UserLikelihood)
        arrays = model.likelihood.user_arrays(model.data)
        return {f"array {place}": digest_of_numbers(each) for place, each in arrays.items()}
    table = sample.frame
    read = {*sample.variables, *sample.weight_columns, *sample.columns, sample.offset, sample.by}
    read.add(sample.covariance_by)

    def is_outcome(name: str) -> bool:
        """The outcome may be an expression, such as log(y)."""
        return bool(re.search(rf"(?<![\w.]){re.escape(name)}(?![\w.(])", sample.outcome_name))

    return {
        f"column {name!r}": _of_column(table.column(name))
        for name in table.columns
        if name in read or is_outcome(name)
    }
