source("common.R")
library(lme4)

time_each(function(frame) {
  fit <- glmer(y ~ arm * month + (1 | id), frame, binomial, nAGQ = 25)
  c(loglik = as.numeric(logLik(fit)), estimate = fixef(fit)[["arm:month"]], se = sqrt(vcov(fit)[4, 4]))
})
