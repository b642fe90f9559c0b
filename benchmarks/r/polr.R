source("common.R")
library(MASS)

time_each(function(frame) {
  fit <- polr(ordered(rating) ~ male + age + Europe + Hague + Kennedy, frame, Hess = TRUE)
  c(loglik = c(logLik(fit)), estimate = coef(fit)[["male"]], se = sqrt(vcov(fit)["male", "male"]))
})
