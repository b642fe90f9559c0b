"""Every benchmark by name. Each runs in its own process, so that its first call is really first."""

from typing import Any, NamedTuple


class Job(NamedTuple):
    function: str  # "module.function"; named, not imported, so that JAX loads after pinning
    arguments: tuple[Any, ...] = ()
    cores: int = 1


DEFAULT = [
    "bootstrap",
    "analysis",
    "profile",
    "logistic",
    "heckman",
    "longitudinal",
    "mmrm",
    "startup",
    "growth",
]
FAMILIES = [
    "gaussian",
    "binomial",
    "poisson",
    "negative_binomial",
    "lognormal",
    "gamma",
    "student_t",
]


def at_sizes(name: str, function: str, sizes: list[int], *arguments: Any) -> dict[str, Job]:
    return {f"{name}/{size}": Job(function, (*arguments, size)) for size in sizes}


JOBS = {
    "bootstrap": Job("peer_tmb.bootstrap"),
    "analysis": Job("peer_tmb.analysis"),
    "profile": Job("peer_iminuit.profile"),
    **at_sizes("logistic", "peer_statsmodels.logistic", [1_000, 1_000_000]),
    **at_sizes("heckman", "peer_sampleselection.heckman", [1_000, 100_000]),
    **at_sizes("treatment", "peer_sampleselection.treatment", [753, 100_000]),
    **at_sizes("longitudinal", "peer_mmrm.longitudinal", [200, 5_000]),
    **at_sizes("mmrm", "peer_mmrm.mixed_model", [200, 2_000]),
    **at_sizes("random/logistic", "peer_lme4.logistic", [300, 3_000]),
    **at_sizes("random/normal", "peer_lme4.normal", [30, 300, 3_000]),
    "random/toenail": Job("peer_lme4.toenail_intervals"),
    "random/growth": Job("peer_lme4.growth"),
    "dropout-grid": Job("peer_mmrm.large_dropout"),
    **at_sizes("imputation", "peer_imputation.imputation", [172, 2_000]),
    **at_sizes("ordinal", "peer_polr.ordinal", [1_525, 100_000]),
    **at_sizes("startup/profile", "startup.startup", [1_000], 0),
    **at_sizes("startup/bootstrap", "startup.startup", [100, 1_000], 2_000),
    **{
        f"coverage-trial/{design}": Job("coverage_trial.coverage_trial", (design,))
        for design in ("workload", "small", "sparse")
    },
    "growth": Job("scale.growth"),
    "sensitivity": Job("scale.sensitivity"),
}

for group, calls, shapes in [
    ("scale", 2, [(2_000, 1_000), (20_000, 1_000), (2_000, 10_000), (200, 100_000)]),
    # These take so long that compilation is lost in them, so one call is enough.
    ("scale-full", 1, [(1_000_000, 1_000), (200, 1_000_000)]),
]:
    for replicates, rows in shapes:
        for cores in (1, 2):
            job = Job("scale.throughput", (replicates, rows, calls), cores)
            JOBS[f"{group}/{replicates}x{rows}/{cores}-core"] = job

for family in FAMILIES:
    JOBS |= at_sizes(f"glm/{family}", "peer_statsmodels.regression", [1_000, 100_000], family)
for family in FAMILIES:
    JOBS |= at_sizes(f"wide/glm/{family}", "wide.glm", [1_000, 100_000], family)
for family in FAMILIES:
    JOBS |= at_sizes(f"wide/selection/{family}", "wide.selection", [1_000, 20_000], family)
for family in FAMILIES:
    JOBS |= at_sizes(f"wide/weak-selection/{family}", "wide.weak_selection", [60], family)
for family in ("exponential", "weibull", "lognormal", "loglogistic"):
    JOBS |= at_sizes(f"survival/{family}", "peer_survival.parametric", [686, 100_000], family)
for family in ("gaussian", "binomial"):
    JOBS |= at_sizes(f"contrasts/{family}", "peer_contrasts.table", [1_000], family)
JOBS |= at_sizes("survival/spline", "peer_survival.spline", [686, 100_000])
for model in ("poisson", "selection", "frank"):
    JOBS[f"own/{model}"] = Job(f"peer_built_in.{model}")
for model in ("zero_inflated", "bivariate_probit"):
    for route in ("custom", "distribution", "fit", "numpyro"):
        JOBS[f"own/{model}/{route}"] = Job("peer_tmb_own.beside_tmb", (model, route))
JOBS["own/sizes"] = Job("peer_built_in.new_sizes")
JOBS |= at_sizes("wide/200-parameters", "wide.many_parameters", [2_000, 20_000])
JOBS |= at_sizes("wide/calibration", "wide.calibration", [20, 2_000])
JOBS |= at_sizes("wide/coverage", "wide.coverage", [200, 1_000])
