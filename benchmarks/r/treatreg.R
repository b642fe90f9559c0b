source("common.R")
library(sampleSelection)

time_each(function(frame) {
  covariates <- grep("^x", names(frame), value = TRUE)
  instruments <- grep("^z", names(frame), value = TRUE)
  selection <- reformulate(c(covariates, instruments), "arm")
  fit <- treatReg(selection, reformulate(c("arm", covariates), "y"), frame)
  arm <- match("arm", names(coef(fit)))
  c(loglik = as.numeric(logLik(fit)), estimate = coef(fit)[[arm]], se = sqrt(vcov(fit)[arm, arm]))
})
