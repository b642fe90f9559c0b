source("common.R")
suppressMessages(library(flexsurv))

formula <- as.formula(paste("Surv(time, event) ~", Sys.getenv("SURVIVAL_TERMS")))
horizon <- as.numeric(Sys.getenv("SURVIVAL_HORIZON"))

# The delta method is written out, since flexsurv's own standsurv takes many times as long as the
# fit. So nearly all of this time is flexsurvspline's.
time_each(function(frame) {
  fit <- flexsurvspline(formula, data = frame, k = 2)
  spline <- basis(fit$knots, log(horizon))
  risk <- function(value) {
    covariates <- model.matrix(fit)
    covariates[, "arm"] <- value
    design <- cbind(spline[rep(1, nrow(frame)), ], covariates)
    hazard <- exp(drop(design %*% coef(fit)))
    c(mean(1 - exp(-hazard)), colMeans(design * hazard * exp(-hazard)))
  }
  effect <- risk(1) - risk(0)
  se <- sqrt(drop(effect[-1] %*% vcov(fit) %*% effect[-1]))
  c(loglik = fit$loglik, estimate = effect[[1]], se = se)
})
