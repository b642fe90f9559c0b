# Simulate and refit from the estimate, with each optimiser, on a new tape and on a reused one.
source("tmb_model.R")

REPLICATES <- 100

frame <- read.csv(frame_files[1])
design <- designs(frame)
rows <- nrow(frame)
fit <- fit_selection(design, frame$y)
theta <- fit$theta
covariance <- solve(fit$model$he(theta))
se <- sqrt(diag(covariance))
root <- t(chol(covariance))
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

by_optim <- function(method) {
  function(model) {
    control <- c(list(parscale = se), if (method == "BFGS") list(reltol = 1e-10))
    optim(theta, model$fn, model$gr, method = method, control = control)$par
  }
}
optimisers <- list(
  "BFGS" = by_optim("BFGS"),
  "L-BFGS-B" = by_optim("L-BFGS-B"),
  "nlminb" = function(model) nlminb(theta, model$fn, model$gr, scale = 1 / se)$par,
  "nlminb with Hessian" = function(model) nlminb(theta, model$fn, model$gr, model$he)$par,
  # Beyond what TMB offers: search in coordinates where the fit's Hessian is the identity.
  "whitened BFGS" = function(model) {
    to_theta <- function(u) theta + drop(root %*% u)
    value <- function(u) model$fn(to_theta(u))
    gradient <- function(u) drop(model$gr(to_theta(u)) %*% root)
    to_theta(optim(0 * theta, value, gradient, method = "BFGS", control = list(reltol = 1e-10))$par)
  }
)

run <- function(prepare, optimise) {
  set.seed(1) # every route refits the same replicates
  replicate(REPLICATES, {
    start <- now()
    draw <- optimise(prepare(simulate()))[[ARM]]
    c(draw = draw, seconds = now() - start)
  })
}

exact <- run(tapes[["new tape"]], optimisers[["nlminb with Hessian"]])["draw", ]
routes <- expand.grid(tape = names(tapes), optimiser = names(optimisers), stringsAsFactors = FALSE)
report(Map(function(tape, optimiser) {
  result <- run(tapes[[tape]], optimisers[[optimiser]])
  data.frame(
    tape = tape, optimiser = optimiser, seconds = median(result["seconds", ]),
    error = max(abs(result["draw", ] - exact)) / se[ARM], replicates = REPLICATES,
    spread = sd(result["draw", ]), loglik = fit$loglik, estimate = theta[ARM], se = se[ARM]
  )
}, routes$tape, routes$optimiser))
