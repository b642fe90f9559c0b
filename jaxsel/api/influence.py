"""Each subject's influence on a contrast."""

import numpy as np
import pandas as pd

from jaxsel.api.fitted import Fitted, Target


def influence(fitted: Fitted, target: Target) -> pd.Series:
    study, (scores, weight) = fitted.study, fitted.scores()
    to_natural = np.exp(fitted.centre(target)) if target.estimand.is_log else 1.0
    by_unit = scores @ fitted.region(target).response * (weight if study.is_sampled else 1.0)
    if not study.designs:
        is_by_row = study.table is not None and len(study.table) == len(by_unit)
        index = study.frame.labels if is_by_row else None
        return pd.Series(to_natural * by_unit, index, name="influence")
    rows = study.rows_at({})
    labels, subjects = study.frame.labels[rows], study.weight[rows]
    units = np.arange(len(labels))[slice(None) if study.schedule else study.units]
    # A row of counts holds subjects with and without the event: give their average.
    by_row = np.bincount(units, by_unit * weight, len(labels)) / subjects
    if target.covariate_influence is not None:
        pull = target.covariate_influence(fitted.estimate.point)
        by_row += pull * (subjects if study.is_sampled else 1.0)
    index = labels.get_level_values(0) if study.schedule else labels
    return pd.Series(to_natural * by_row, index, name="influence")
