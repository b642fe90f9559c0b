source("common.R")
library(glmmTMB)

fit_laplace <- function(frame) glmmTMB(y ~ arm * month + (1 | id), frame, family = binomial)
interaction_of <- function(fit) c(estimate = fixef(fit)$cond[["arm:month"]])
