source("common.R")
library(mmrm)

control <- mmrm_control(method = "Kenward-Roger", vcov = "Kenward-Roger-Linear")

time_each(function(frame) {
  frame <- transform(frame, week = factor(week), id = factor(id))
  fit <- mmrm(y ~ week * arm + base + us(week | id), frame, control = control)
  found <- df_1d(fit, as.numeric(names(coef(fit)) %in% c("arm", "week5:arm")))
  c(loglik = as.numeric(logLik(fit)), estimate = found$est, se = found$se, df = found$df)
})
