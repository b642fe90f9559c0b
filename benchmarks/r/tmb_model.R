# Build selection.cpp, and fit it.
source("tmb_common.R")
load_template("selection")

ARM <- 2 # the place of the treatment effect among the parameters

rule <- gauss_rule(sqrt(1:19)) # Gauss-Hermite nodes for a standard normal

designs <- function(frame) {
  list(
    X = model.matrix(~ arm + x0 + x1 + x2 + x3, frame),
    Z = model.matrix(~ arm + x0 + x1 + x4, frame)
  )
}

split_rows <- function(design, y) {
  seen <- !is.na(y)
  list(
    X = design$X[seen, ], Z = design$Z[seen, ], y = y[seen], observed = rep(1, sum(seen)),
    X_missing = design$X[!seen, ], Z_missing = design$Z[!seen, ], missing = rep(1, sum(!seen))
  )
}

tape <- function(data, theta, reuse_tape = 0L) {
  parameters <- list(beta = theta[1:6], gamma = theta[7:11], log_sigma = theta[12], delta = theta[13])
  MakeADFun(c(data, rule, reuse_tape = reuse_tape), parameters, DLL = "selection", silent = TRUE)
}

fit_selection <- function(design, y) {
  data <- split_rows(design, y)
  start <- c(.lm.fit(data$X, data$y)$coefficients, rep(0, 7))
  model <- tape(data, start)
  best <- nlminb(model$par, model$fn, model$gr)
  list(model = model, theta = unname(best$par), loglik = -best$objective)
}
