source("common.R")
library(mmrm)

# jaxsel is timed with no small-sample degrees of freedom, so mmrm is spared Satterthwaite's Jacobian.
control <- mmrm_control(method = "Between-Within")

time_each(function(frame) {
  frame <- transform(frame, week = factor(week), id = factor(id))
  fit <- mmrm(y ~ week * arm + base + us(week | id), frame, reml = FALSE, control = control)
  c(loglik = as.numeric(logLik(fit)), estimate = sum(coef(fit)[c("arm", "week5:arm")]))
})
