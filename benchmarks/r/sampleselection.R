source("common.R")
library(sampleSelection)

time_each(function(frame) {
  frame$observed <- !is.na(frame$y)
  fit <- selection(observed ~ arm + x0 + x1 + x4, y ~ arm + x0 + x1 + x2 + x3, frame, method = "ml")
  arm <- 7 # after the five coefficients of selection and the outcome's intercept
  c(loglik = as.numeric(logLik(fit)), estimate = coef(fit)[[arm]], se = sqrt(vcov(fit)[arm, arm]))
})
