"""What to report in place of an interval in doubt. It is never something that is refused."""

from jaxsel.models.model import Model


def _resampling(model: Model) -> str:
    return ".bootstrap()" if model.declared else '.bootstrap(resample="subjects")'


def instead_of_wald(model: Model) -> str:
    """A sentence, for a Wald interval that the likelihood does not bear out."""
    if model.is_pseudo_likelihood:
        return f"Report {_resampling(model)}."
    return "Report the profile interval or the bootstrap."


def instead_of_bootstrap(model: Model) -> str:
    """A sentence, for a bootstrap in which some refits failed."""
    if model.is_pseudo_likelihood:
        return "If they are more than a few, simplify the model or merge its rare levels."
    return "If they are more than a few, report the profile interval."


def for_parameters_in_doubt(model: Model) -> str:
    """A sentence, to follow one that names parameters with no finite or no single estimate."""
    if model.is_pseudo_likelihood:
        # Resampling cannot help: what the sample lacks, so does every resample.
        cause = "sampling weights" if model.has_sampling_weights else "a declared variance"
        return (
            f"With {cause} no interval is valid for those, or for contrasts that depend on "
            "them: merge levels, drop terms or fix parameters."
        )
    return "For those, and contrasts that depend on them, report profile and not Wald intervals."


def for_weak_selection(model: Model) -> str:
    """A sentence, for a selection parameter that the data do not pin down."""
    fix = "the selection parameter and use .sensitivity()."
    return (
        f"Fix {fix}" if model.is_pseudo_likelihood else f"Report the profile interval, or fix {fix}"
    )


def for_several_maxima(model: Model) -> str:
    if model.is_pseudo_likelihood:
        return (
            f"Wald intervals describe only the one that is reported: compare {_resampling(model)}."
        )
    return "Profile intervals take all maxima into account, and Wald intervals do not."
