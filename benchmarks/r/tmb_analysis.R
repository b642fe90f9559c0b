source("tmb_model.R")

time_each(function(frame) {
  fit <- fit_selection(designs(frame), frame$y)
  se <- sqrt(sdreport(fit$model)$cov.fixed[ARM, ARM])
  limits <- confint(tmbprofile(fit$model, ARM, trace = FALSE))
  c(loglik = fit$loglik, estimate = fit$theta[ARM], se = se, lower = limits[1], upper = limits[2])
})
