# What the TMB benchmarks share: building a template, and timing each way to refit.
source("common.R")
library(TMB)

load_template <- function(name) {
  if (!file.exists(dynlib(name))) {
    # A Makevars file, so that these flags replace R's own -O2.
    writeLines(paste0("CXX", c("", 11, 14, 17), "FLAGS = -O3 -march=native"), "flags.mk")
    Sys.setenv(R_MAKEVARS_USER = normalizePath("flags.mk"))
    compile(paste0(name, ".cpp"), safebounds = FALSE, framework = "TMBad")
  }
  dyn.load(dynlib(name))
}

# Gaussian quadrature by Golub and Welsch's method, from the off-diagonal of a Jacobi matrix.
gauss_rule <- function(off_diagonal) {
  count <- length(off_diagonal) + 1
  jacobi <- matrix(0, count, count)
  jacobi[cbind(2:count, 2:count - 1)] <- off_diagonal
  decomposed <- eigen(jacobi, symmetric = TRUE)
  list(nodes = decomposed$values, weights = decomposed$vectors[1, ]^2)
}

# Simulate and refit from the estimate, with each optimiser, on each of `tapes`: functions from an
# outcome to a model. `place` is that of the parameter whose draws are compared.
report_refits <- function(fit, simulate, tapes, place, replicates = 100) {
  theta <- fit$theta
  covariance <- solve(fit$model$he(theta))
  se <- sqrt(diag(covariance))
  root <- t(chol(covariance))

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
      control <- list(reltol = 1e-10)
      to_theta(optim(0 * theta, value, gradient, method = "BFGS", control = control)$par)
    }
  )

  run <- function(prepare, optimise) {
    set.seed(1) # every route refits the same replicates
    replicate(replicates, {
      start <- now()
      # L-BFGS-B stops at a value that is not finite, and is then as far off as can be.
      draw <- tryCatch(optimise(prepare(simulate()))[[place]], error = function(e) Inf)
      c(draw = draw, seconds = now() - start)
    })
  }

  exact <- run(tapes[["new tape"]], optimisers[["nlminb with Hessian"]])["draw", ]
  routes <- expand.grid(tape = names(tapes), optimiser = names(optimisers), stringsAsFactors = FALSE)
  report(Map(function(tape, optimiser) {
    result <- run(tapes[[tape]], optimisers[[optimiser]])
    data.frame(
      tape = tape, optimiser = optimiser, seconds = median(result["seconds", ]),
      error = max(abs(result["draw", ] - exact)) / se[place], replicates = replicates,
      spread = sd(result["draw", ]), loglik = fit$loglik, estimate = theta[place], se = se[place]
    )
  }, routes$tape, routes$optimiser))
}
