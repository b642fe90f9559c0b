# Build tmb_own.cpp, and fit the model that the variable BENCHMARK_MODEL names.
source("tmb_common.R")
load_template("tmb_own")

MODEL <- Sys.getenv("BENCHMARK_MODEL")
SLOPE <- 2 # the place of the first predictor's first slope among the parameters

# Twelve Gauss-Legendre nodes on (0, 1), which Genz (2004) takes for correlations up to 0.75.
rule <- gauss_rule(1:11 / sqrt(4 * (1:11)^2 - 1))
rule$nodes <- (rule$nodes + 1) / 2

outcome_columns <- function(y) {
  if (MODEL == "zero_inflated") return(list(u = y, v = as.numeric(y == 0)))
  list(u = 2 * (y %/% 2) - 1, v = 2 * (y %% 2) - 1)
}

tape <- function(X, y, theta, reuse_tape = 0L) {
  data <- c(list(model = MODEL, X = X, reuse_tape = reuse_tape), outcome_columns(y), rule)
  parameters <- list(beta = theta[1:6], gamma = theta[7:12], extra = theta[13])
  MakeADFun(data, parameters, DLL = "tmb_own", silent = TRUE)
}

fit_own <- function(frame) {
  X <- model.matrix(~ x0 + x1 + x2 + x3 + x4, frame)
  model <- tape(X, frame$y, rep(0, 13))
  best <- nlminb(model$par, model$fn, model$gr)
  list(model = model, X = X, theta = unname(best$par), loglik = -best$objective)
}
