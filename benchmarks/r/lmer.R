source("common.R")
library(lme4)

# lmer's standard error inverts only the block of the means, so it is not compared.
time_each(function(frame) {
  fit <- lmer(y ~ arm * month + (1 + month | id), frame, REML = FALSE)
  c(loglik = as.numeric(logLik(fit)), estimate = fixef(fit)[["arm:month"]])
})
