"""What every set of contrasts does alike: indexing, tables, simultaneous limits and joint tests."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np
import pandas as pd

from jaxsel.api.arguments import confidence, numbers
from jaxsel.api.many.grid import Setting, is_list, listed
from jaxsel.api.report import Report, Reported, digits, flag_text, percent, warning_lines
from jaxsel.errors import DataError, suggestion
from jaxsel.inference.hypotheses.joint import JointResult
from jaxsel.inference.references.max_t import MaxT, correlation_of

Member = TypeVar("Member")


class Line(NamedTuple):
    """One contrast's row of a table."""

    estimate: float
    se: float
    df: float
    lower: float
    upper: float
    p_value: float
    null: float
    detail: str
    messages: dict[str, str]


@dataclass(frozen=True, repr=False)
class JointTest(Reported):
    """A Wald test of several restrictions together.

    Attributes:
        statistic: F; or χ², where the intervals are normal.
        df: For F, the number of restrictions and the denominator's. For χ², the first alone.
        p_value: The chance of a statistic as large under the hypothesis.
        hypothesis: In words.
    """

    statistic: float
    df: int | tuple[int, float]
    p_value: float
    hypothesis: str

    @classmethod
    def _of(cls, result: JointResult, hypothesis: str) -> Self:
        df = result.restrictions if result.df == np.inf else (result.restrictions, result.df)
        return cls(result.statistic, df, result.p_value, hypothesis)

    def to_frame(self) -> pd.DataFrame:
        """The test as a tidy frame.

        Returns:
            One row. For χ², `denominator_df` is infinite.

        Examples:
            >>> fit = js.glm("bdi ~ treatment * drug + baseline", trial)
            >>> fit.compare_all("treatment", by="drug").test().to_frame().iloc[:, 1:].round(4)
               statistic  df  denominator_df  p_value
            0     2.3673   2            47.0   0.1048
        """
        df, denominator = self.df if isinstance(self.df, tuple) else (self.df, np.inf)
        row = {"hypothesis": self.hypothesis, "statistic": self.statistic, "df": df}
        return pd.DataFrame([row | {"denominator_df": denominator, "p_value": self.p_value}])

    def summary(self) -> Report:
        """A sentence for people.

        Returns:
            Text, which a notebook shows as HTML.

        Examples:
            >>> fit = js.glm("bdi ~ treatment * drug + baseline", trial)
            >>> print(fit.compare_all("treatment", by="drug").test().summary())
            Test that every contrast is null: F(2, 47) = 2.367, p = 0.1048.
        """
        name = (
            f"F({self.df[0]}, {self.df[1]:.4g})" if isinstance(self.df, tuple) else f"χ²({self.df})"
        )
        result = f"{name} = {digits(self.statistic)}, p = {digits(self.p_value)}"
        return Report(f"Test that {self.hypothesis}: {result}.")


@dataclass(frozen=True, repr=False, eq=False)
class ContrastTable(Reported, ABC, Generic[Member]):
    """Contrasts in order, each with a label and the values that tell it from the others.

    Attributes:
        labels: Each contrast, in a few words.
        column: The column whose levels are compared, if there is one.
        measure: What is averaged, in a few words, if all rows share that.
    """

    labels: list[str]
    column: str | None
    measure: str
    _settings: list[Setting]

    @abstractmethod
    def _member(self, position: int) -> Member: ...

    @abstractmethod
    def _by_method(
        self, method: str, level: float = 0.95, simultaneous: bool = False, **options: Any
    ) -> pd.DataFrame:
        """For a table or a plot, which names the method."""

    @abstractmethod
    def _lines(self, level: float, simultaneous: bool, **options: Any) -> list[Line]:
        """By Wald's method."""

    @abstractmethod
    def counts(self) -> pd.DataFrame: ...

    @property
    def is_ratio(self) -> bool:
        """Whether all are ratios."""
        return False

    def _subset(self, positions: list[int]) -> Self:
        """Every field that is a list has an entry for each contrast."""
        given = {each.name: vars(self)[each.name] for each in fields(self)}
        lists = {name: each for name, each in given.items() if isinstance(each, list)}
        chosen: dict[str, Any] = {
            name: [each[k] for k in positions] for name, each in lists.items()
        }
        return replace(self, **chosen)

    def __len__(self) -> int:
        return len(self.labels)

    def __iter__(self) -> Iterator[Member]:
        return map(self._member, range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        """One contrast, by position or label; or several, by a slice, a list or a mask."""
        positions = np.arange(len(self))
        if isinstance(key, slice):
            chosen = positions[key].tolist()
        elif is_list(key) and np.asarray(key).dtype == bool:
            chosen = positions[np.asarray(key)].tolist()
        elif is_list(key):
            chosen = list(map(self._position, key))
        else:
            return self._member(self._position(key))
        if not chosen:
            raise DataError("That picks no contrast.")
        return self._subset(chosen)

    def _position(self, key: Any) -> int:
        if not isinstance(key, str):
            return range(len(self))[key]
        if key not in self.labels:
            raise DataError(f"No contrast is labelled {key!r}. {suggestion(key, self.labels)}")
        return self.labels.index(key)

    @property
    def _names(self) -> list[str]:
        return list(dict.fromkeys(name for each in self._settings for name in each))

    @property
    def by(self) -> list[str]:
        """The columns of `settings`, but for the compared one and its reference."""
        compared = (self.column, "reference") if self.column else ()
        return [name for name in self._names if name not in compared]

    def _columns(self) -> dict[str, list[Any]]:
        return {name: [each.get(name) for each in self._settings] for name in self._names}

    @property
    def settings(self) -> pd.DataFrame:
        """A row for each contrast, with its levels, reference, subgroup, visit and so on."""
        return pd.DataFrame(self._columns(), pd.RangeIndex(len(self)))

    def _frame(self, results: dict[str, Any]) -> pd.DataFrame:
        """A setting that has the name of a result takes a trailing underscore."""
        taken = {"contrast", *results}
        settings = {name + "_" * (name in taken): v for name, v in self._columns().items()}
        return pd.DataFrame({"contrast": self.labels} | settings | results)

    def _table(self, lines: Sequence[Line], level: float, **extra: Any) -> pd.DataFrame:
        results = dict(zip(Line._fields, map(list, zip(*lines, strict=True)), strict=True))
        flags = list(map(flag_text, results.pop("messages")))
        arrays = {name: np.array(results[name], float) for name in Line._fields[:-2]}
        table = self._frame(results | arrays | extra | {"flags": flags})
        table.attrs["level"] = level
        return table

    def _differences(self, equal: Any, null: Any) -> tuple[np.ndarray, str]:
        """Rows that each take one contrast from another that should equal it; and the words."""
        if null is not None:
            raise DataError(
                "A test that contrasts are equal has no null. Leave out one of the two."
            )
        groups: dict[tuple, list[int]] = {(): list(range(len(self)))}
        hypothesis = "all the contrasts are equal"
        if not isinstance(equal, bool | np.bool_):
            across, groups = listed(equal, "equal"), {}
            for name in set(across) - set(self._names):
                raise DataError(
                    f"equal names {name!r}, which does not vary between these contrasts. "
                    f"{suggestion(name, self._names)}"
                )
            ignored = {*across, *["reference"] * (self.column in across)}
            for position, setting in enumerate(self._settings):
                others = tuple(item for item in setting.items() if item[0] not in ignored)
                groups.setdefault(others, []).append(position)
            hypothesis = f"each contrast is the same across {' and '.join(across)}"
        unit = np.eye(len(self))
        rows = [unit[other] - unit[first] for first, *rest in groups.values() for other in rest]
        if not rows:
            raise DataError("A test that contrasts are equal needs at least two to compare.")
        return np.array(rows), hypothesis

    def _nulls(self, null: Any) -> tuple[list[Any], str]:
        """One for each contrast; and the hypothesis."""
        if null is None:
            return [None] * len(self), "every contrast is null"
        values = numbers(null, "null")
        if values.shape not in ((), (len(self),)):
            raise DataError(f"null must be one number or {len(self)}, not {null!r:.60}.")
        stated = "its stated null" if values.ndim else f"{values:g}"
        return np.broadcast_to(values, len(self)).tolist(), f"every contrast is {stated}"

    def summary(self, level: float = 0.95, *, simultaneous: bool = False, **options: Any) -> Report:
        """The Wald table for people, with any warnings.

        Args:
            level: The confidence level.
            simultaneous: As in `wald`.
            **options: Those of `wald`.

        Returns:
            Text, which a notebook shows as HTML.

        Raises:
            DataError: As `wald` does.

        Examples:
            >>> fit = js.glm("bdi ~ treatment * drug + baseline", trial)
            >>> print(fit.contrasts(["baseline", "drug[T.Yes]"]).summary())
                        estimate      SE 95% lower 95% upper null         p
            baseline      0.3599  0.1292   0.09993    0.6199    0  0.007692
            drug[T.Yes]    1.162   3.435    -5.747     8.071    0    0.7366
            <BLANKLINE>
            Wald limits: t on 47 df.
        """
        lines, share = self._lines(level, simultaneous, **options), percent(level)
        headings = ["estimate", "SE", f"{share} lower", f"{share} upper", "null", "p"]
        rows = [
            [*line[:2], line.lower, line.upper, f"{line.null:.10g}", line.p_value] for line in lines
        ]
        table = pd.DataFrame(rows, self.labels, headings, dtype=object)
        untested = np.isnan([line.null for line in lines])
        table.loc[untested, ["null", "p"]] = ""
        table = table.drop(columns=["null", "p"] * bool(untested.all()))
        details = [line.detail.split(", ") for line in lines]
        shared = [word for word in details[0] if word and all(word in each for each in details)]
        if any(word and word not in shared for each in details for word in each):
            table.insert(2, "df", [line.df for line in lines])
        remark = f"Wald limits: {', '.join(shared)}." if shared else ""
        messages = {flag: text for line in lines for flag, text in line.messages.items()}
        return Report(table, remark, warning_lines(messages))


def simultaneously(
    lines_at: Callable[[float], list[Line]],
    level: float,
    covariance: np.ndarray,
    df: np.ndarray,
    alternative: str,
) -> list[Line]:
    """Single-step max-t. Each row keeps its own method, at the level at which all hold together.

    That level is for the most degrees of freedom of any row, which errs on the safe side.
    """
    # A contrast that is known exactly cannot miss.
    varies = np.diag(covariance) != 0
    if not varies.any():
        return lines_at(level)
    correlation = correlation_of(covariance[np.ix_(varies, varies)])
    most_df = float(np.nan_to_num(df[varies], nan=np.inf, posinf=np.inf).max())
    largest = MaxT.of(correlation, most_df, alternative == "two-sided")
    return [
        line._replace(
            p_value=largest.adjusted(line.p_value),
            detail=", ".join(filter(None, [line.detail, "simultaneous"])),
        )
        for line in lines_at(largest.pointwise_level(confidence(level)))
    ]
