source("tmb_own_model.R")

frame <- read.csv(frame_files[1])
rows <- nrow(frame)
fit <- fit_own(frame)
theta <- fit$theta
first <- drop(fit$X %*% theta[1:6])
second <- drop(fit$X %*% theta[7:12])

simulate <- function() {
  if (MODEL == "zero_inflated") {
    return(rnbinom(rows, exp(theta[13]), mu = exp(first)) * (runif(rows) > plogis(second)))
  }
  error <- rnorm(rows)
  2 * (first > error) + (second > rnorm(rows, tanh(theta[13]) * error, 1 / cosh(theta[13])))
}

reused <- tape(fit$X, frame$y, theta, reuse_tape = 1L)
tapes <- list(
  "new tape" = function(y) tape(fit$X, y, theta),
  "one tape" = function(y) {
    reused$env$data[c("u", "v")] <- outcome_columns(as.numeric(y))
    reused
  }
)

report_refits(fit, simulate, tapes, SLOPE, replicates = if (rows < 1000) 40 else 15)
