source("common.R")
library(survival)

formula <- as.formula(paste("Surv(time, event) ~", Sys.getenv("SURVIVAL_TERMS")))

time_each(function(frame) {
  fit <- survreg(formula, frame, dist = Sys.getenv("SURVIVAL_FAMILY"))
  c(loglik = fit$loglik[2], estimate = coef(fit)[["arm"]], se = sqrt(vcov(fit)["arm", "arm"]))
})
