# Likelihoods that no R package fits, written from their definitions and maximised by optim.
# Each function returns one term's estimate, standard error, profile limits and log-likelihood.

maximise <- function(loglik, start, term) {
  climb <- function(f, from) {
    best <- optim(from, f, method = "BFGS", control = list(fnscale = -1, reltol = 1e-12, maxit = 500))
    stopifnot(best$convergence == 0)
    best
  }
  # Steps from `centre` in units of standard errors. The first alone moves the term.
  first <- order(names(start) != term)
  centre <- start
  steps <- diag(1 / sqrt(abs(diag(optimHess(start, loglik)))))
  at <- function(u) loglik(centre + c(steps %*% u))
  origin <- numeric(length(start))
  for (pass in 1:2) {
    centre <- centre + c(steps %*% climb(at, origin)$par)
    cov <- steps %*% solve(-optimHess(origin, at), t(steps))
    steps[first, ] <- t(chol(cov[first, first]))
  }
  top <- loglik(centre)
  excess <- function(u) sqrt(2 * (top - climb(\(rest) at(c(u, rest)), origin[-1])$value)) - qnorm(0.975)
  limit <- function(side) side * uniroot(\(u) excess(side * u), c(1.5, 2.5), extendInt = "upX", tol = 1e-5)$root
  estimate <- centre[[term]]
  se <- steps[first[1], 1]
  data.frame(estimate, se, lower = estimate + se * limit(-1), upper = estimate + se * limit(1), loglik = top)
}

design <- function(formula, data) {
  model.matrix(delete.response(terms(formula)), data)
}

outcome_of <- function(formula, data) eval(formula[[2]], data)

# f at each pair, computed once for each distinct one.
at_pairs <- function(f, a, b) {
  pair <- complex(real = a, imaginary = b)
  distinct <- unique(pair)
  mapply(f, Re(distinct), Im(distinct))[match(pair, distinct)]
}

integral <- function(f, lower, upper) {
  integrate(f, lower, upper, rel.tol = 1e-10, stop.on.error = FALSE)$value
}

# The chance of being missing, for a normal outcome that is seen with log-odds level + delta * y.
normal_missing <- function(mean, sd, level, delta) {
  at_pairs(\(m, a) integral(\(e) dnorm(e) * plogis(-a - delta * (m + sd * e)), -9, 9), mean, level)
}

# Each has a density, given a linear predictor and a dispersion; the range of y; and the mean's link.
FAMILIES <- list(
  gaussian = list(density = dnorm, link = identity),
  lognormal = list(density = dlnorm, range = c(0, Inf), link = log),
  gamma = list(density = \(y, eta, k) dgamma(y, k, k / exp(eta)), range = c(0, Inf), link = log),
  negative_binomial = list(density = \(y, eta, k) dnbinom(y, k, mu = exp(eta)), values = 0:2000, link = log),
  binomial = list(density = \(y, eta, k) dbinom(y, 1, plogis(eta)), values = 0:1, link = qlogis)
)

# An outcome is seen with log-odds z'gamma + delta * y. Without `delta`, it is estimated.
selection_model <- function(outcome, response, data, family, term, delta = NULL) {
  x <- design(outcome, data)
  z <- design(response, data)
  y <- outcome_of(outcome, data)
  seen <- !is.na(y)
  law <- FAMILIES[[family]]

  loglik <- function(p) {
    eta <- c(x %*% p[colnames(x)])
    level <- c(z %*% p[ncol(x) + seq_len(ncol(z))])
    k <- exp(p["log_dispersion"])
    slope <- if (is.null(delta)) p[["delta"]] else delta
    lost <- function(eta, level) {
      f <- function(y) law$density(y, eta, k) * plogis(-level - slope * y)
      if (is.null(law$range)) sum(f(law$values)) else integral(f, law$range[1], law$range[2])
    }
    missing <- if (family == "gaussian") {
      normal_missing(eta[!seen], k, level[!seen], slope)
    } else {
      at_pairs(lost, eta[!seen], level[!seen])
    }
    observed <- law$density(y[seen], eta[seen], k) * plogis(level[seen] + slope * y[seen])
    sum(log(observed), log(missing))
  }

  beta <- setNames(c(law$link(mean(y[seen])), numeric(ncol(x) - 1)), colnames(x))
  log_dispersion <- switch(family, binomial = NULL, gaussian = log(sd(y[seen])), 0)
  start <- c(beta, response = numeric(ncol(z)), log_dispersion = log_dispersion)
  maximise(loglik, c(start, delta = if (is.null(delta)) 0), term)
}

# Outcomes are AR(1), and a subject stays with log-odds z'gamma + psi * previous + delta * current.
# Rows are in order of subject and visit, and nobody returns after missing a visit.
dropout_model <- function(outcome, response, data, subject, term, delta) {
  x <- design(outcome, data)
  z <- design(response, data)
  y <- outcome_of(outcome, data)
  later <- duplicated(data[[subject]])
  previous <- function(values) c(NA, head(values, -1))
  stopifnot(!any(later & !is.na(y) & is.na(previous(y))))
  enters <- !later & !is.na(y)
  stays <- later & !is.na(y)
  leaves <- later & is.na(y) & !is.na(previous(y))

  loglik <- function(p) {
    mu <- c(x %*% p[colnames(x)])
    level <- c(z %*% p[ncol(x) + seq_len(ncol(z))]) + p[["psi"]] * previous(y)
    sigma <- exp(p[["log_sigma"]])
    rho <- tanh(p[["atanh_rho"]])
    mean <- mu + rho * previous(y - mu)
    sd <- sigma * sqrt(1 - rho^2)
    sum(
      dnorm(y, mu, sigma, log = TRUE)[enters],
      (dnorm(y, mean, sd, log = TRUE) + plogis(level + delta * y, log.p = TRUE))[stays],
      log(normal_missing(mean[leaves], sd, level[leaves], delta))
    )
  }

  line <- lm(outcome, data)
  start <- c(coef(line), response = numeric(ncol(z)), psi = 0, log_sigma = log(sigma(line)), atanh_rho = 0.5)
  maximise(loglik, start, term)
}

# Weibull times to the event and to leaving early, tied by a Gaussian copula.
leaving_model <- function(outcome, dropout, data, event, term, rho) {
  x <- design(outcome, data)
  z <- design(dropout, data)
  time <- outcome_of(outcome, data)
  died <- data[[event]] == 1
  left <- outcome_of(dropout, data) == 1
  neither <- !died & !left

  weibull <- function(eta, log_sigma) {
    shape <- exp(-log_sigma)
    list(
      log_density = dweibull(time, shape, exp(eta), log = TRUE),
      score = qnorm(pweibull(time, shape, exp(eta)))
    )
  }
  comes_first <- function(one, other) {
    one$log_density + pnorm((rho * one$score - other$score) / sqrt(1 - rho^2), log.p = TRUE)
  }
  loglik <- function(p) {
    a <- weibull(c(x %*% p[colnames(x)]), p[["log_sigma"]])
    b <- weibull(c(z %*% p[ncol(x) + seq_len(ncol(z))]), p[["log_sigma_leaving"]])
    if (!all(is.finite(c(a$score, b$score)))) return(-Inf)
    both_later <- pbivnorm::pbivnorm(-a$score[neither], -b$score[neither], rho)
    sum(comes_first(a, b)[died], comes_first(b, a)[left], log(both_later))
  }

  level <- function(columns) setNames(c(log(max(time)), numeric(ncol(columns) - 1)), colnames(columns))
  maximise(loglik, c(level(x), leaving = level(z), log_sigma = 0, log_sigma_leaving = 0), term)
}
