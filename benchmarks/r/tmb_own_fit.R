source("tmb_own_model.R")

time_each(function(frame) {
  fit <- fit_own(frame)
  se <- sqrt(sdreport(fit$model)$cov.fixed[SLOPE, SLOPE])
  c(loglik = fit$loglik, estimate = fit$theta[SLOPE], se = se)
})
