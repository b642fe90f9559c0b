source("tmb_own_model.R")

time_each(function(frame) {
  fit <- fit_own(frame)
  limits <- confint(tmbprofile(fit$model, SLOPE, trace = FALSE))
  c(loglik = fit$loglik, estimate = fit$theta[SLOPE], lower = limits[1], upper = limits[2])
})
