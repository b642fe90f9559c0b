# Simulate and refit from the estimate, with each optimiser, on a new tape and on a reused one.
source("tmb_model.R")

frame <- read.csv(frame_files[1])
design <- designs(frame)
rows <- nrow(frame)
fit <- fit_selection(design, frame$y)
theta <- fit$theta
mean_y <- drop(design$X %*% theta[1:6])
log_odds <- drop(design$Z %*% theta[7:11])

simulate <- function() {
  y <- rnorm(rows, mean_y, exp(theta[12]))
  replace(y, runif(rows) > plogis(log_odds + theta[13] * y), NA)
}

# Room for the missing rows of any replicate: five standard deviations above their usual count.
capacity <- ceiling(sum(is.na(frame$y)) + 5 * sqrt(sum(is.na(frame$y))))
pad_rows <- function(y) {
  absent <- which(is.na(y))
  padded <- c(absent, rep(1, capacity - length(absent)))
  list(
    y = replace(y, absent, 0), observed = as.numeric(!is.na(y)),
    X_missing = design$X[padded, ], Z_missing = design$Z[padded, ],
    missing = as.numeric(seq_len(capacity) <= length(absent))
  )
}
reused <- tape(c(design, pad_rows(frame$y)), theta, reuse_tape = 1L)

tapes <- list(
  "new tape" = function(y) tape(split_rows(design, y), theta),
  "one tape" = function(y) {
    data <- pad_rows(y)
    reused$env$data[names(data)] <- data
    reused
  }
)

report_refits(fit, simulate, tapes, ARM)
