source("common.R")
library(mmrm)

# One REML fit as users call it. The answer is also that of imputation under missing at random.
time_each(function(frame) {
  frame <- transform(frame, week = factor(week), id = factor(id))
  fit <- mmrm(y ~ week * (arm + base) + us(week | id), frame)
  c(estimate = sum(coef(fit)[c("arm", "week3:arm")]))
})
