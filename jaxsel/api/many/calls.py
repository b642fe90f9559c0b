"""A fit's calls for many contrasts at once."""

from collections.abc import Iterator, Mapping, Sequence, ValuesView
from dataclasses import replace
from typing import Any

from jaxsel.api.arguments import name_of
from jaxsel.api.contrasts.contrast import Contrast
from jaxsel.api.fits.contrast_calls import ContrastCalls
from jaxsel.api.fits.measures import Of
from jaxsel.api.many import averages
from jaxsel.api.many.averages import Built, Row
from jaxsel.api.many.contrasts import Contrasts
from jaxsel.api.many.grid import check_size, is_list
from jaxsel.api.state import LabelledEstimand
from jaxsel.errors import DataError
from jaxsel.inference.estimands.estimand import ContrastScale, functions_of_parameters


class ManyCalls(ContrastCalls):
    def compare_all(
        self,
        column: str,
        reference: Any = None,
        *,
        by: str | Sequence[str] | None = None,
        levels: Sequence[Any] | None = None,
        scale: ContrastScale = "difference",
        at: Mapping[str, Any] | None = None,
        over: Any = None,
        of: Of | Sequence[Of] = "mean",
    ) -> Contrasts:
        """Each level of a column against a reference, or every pair, as `compare` gives them.

        Args:
            column: As in `compare`.
            reference: The level to compare with. By default all pairs, later against earlier.
            by: One column or several, within each level of which to compare. The visit is set.
                Any other column makes subgroups, and each is averaged over its own rows.
            levels: The values of `column` to compare; by default, all that it has.
            scale: As in `compare`.
            at: Other columns to set. A list of values gives a row for each: a curve.
            over: As in `compare`.
            of: As in `compare`; or a list, such as `js.at_most` of several times.

        Returns:
            The contrasts, with `by` changing slowest.

        Raises:
            DataError: If a column or a level is unknown, and as `compare` does.

        Examples:
            >>> fit = js.glm("bdi ~ treatment * drug + baseline", trial)
            >>> fit.compare_all("treatment", "TAU", by="drug").estimates.round(2).tolist()
            [-7.06, 1.56]
        """
        built = averages.compare_all(
            self._state, column, reference, levels, by, at, over, scale, of
        )
        return Contrasts._of(self._state, built)

    def means(
        self,
        columns: str | Sequence[str] | Mapping[str, Any] | None = None,
        *,
        by: str | Sequence[str] | None = None,
        at: Mapping[str, Any] | None = None,
        over: Any = None,
        of: Of | Sequence[Of] = "mean",
    ) -> Contrasts:
        """Standardised means, with some columns set to each combination of their levels.

        Args:
            columns: One column or several; or a dict with the values of each.
            by: As in `compare_all`.
            at: As in `compare_all`.
            over: As in `compare`.
            of: As in `compare_all`.

        Returns:
            The means. The last of `columns` changes fastest.

        Raises:
            DataError: If the mean does not depend on a column, or a level is unknown.

        Examples:
            >>> fit = js.glm("bdi ~ treatment * drug + baseline", trial)
            >>> fit.means("treatment").wald()[["treatment", "estimate", "se"]].round(2)
              treatment  estimate    se
            0     BtheB      9.15  1.71
            1       TAU     12.42  1.72
        """
        return Contrasts._of(self._state, averages.means(self._state, columns, by, at, over, of))

    def contrasts(self, contrasts: Any) -> Contrasts:
        """Any contrasts of this fit, together.

        Args:
            contrasts: A list of contrasts, tables of them, parameters' names or functions of the
                parameters; a dict of single ones by label; or a function that returns a vector.

        Returns:
            The contrasts.

        Raises:
            DataError: If a name is unknown, or a contrast is of another fit.

        Examples:
            >>> fit = js.glm("bdi ~ treatment + baseline", trial)
            >>> fit.contrasts(["treatment[T.TAU]", "baseline"]).test().df
            (2, 49.0)
        """
        if isinstance(contrasts, Mapping):
            rows = [self._named(label, each) for label, each in contrasts.items()]
        else:
            several = is_list(contrasts) or isinstance(contrasts, ValuesView | Iterator)
            rows = [
                row for each in (contrasts if several else [contrasts]) for row in self._rows(each)
            ]
        if not rows:
            raise DataError("contrasts must hold at least one contrast.")
        check_size(len(rows))
        return Contrasts._of(self._state, Built(rows, None, "", None))

    def _named(self, label: Any, given: Any) -> Row:
        if len(rows := self._rows(given)) != 1:
            raise DataError(f"contrasts[{label!r}] must be one contrast, not {len(rows)}.")
        return Row(replace(rows[0].labelled, label=str(label)), {}, rows[0].members)

    def _rows(self, given: Any) -> list[Row]:
        if callable(given):
            name = name_of(given, "g")
            return [
                Row(
                    LabelledEstimand(each, f"{name}[{k}]", f"Element {k} of the function {name}."),
                    {},
                    (),
                )
                for k, each in enumerate(functions_of_parameters(self._state.model, given))
            ]
        if isinstance(given, Contrasts):
            states, settings = given._states, given._settings
            members = given._members if given._over is None else [()] * len(given)
        elif isinstance(given, Contrast | str):
            contrast = self.contrast(given) if isinstance(given, str) else given
            states, settings, members = [contrast._state], [{}], [()]
        else:
            raise DataError(f"{given!r:.60} is not a contrast of this fit, or a parameter's name.")
        if states[0].fit is not self._state:
            raise DataError(f"{states[0].labelled.label} is a contrast of another fit.")
        return list(map(Row, [each.labelled for each in states], settings, members))
