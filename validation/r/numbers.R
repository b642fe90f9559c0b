# Each package's result as a frame, with a row for each term and jaxsel's names for the columns.

numbers <- function(result) UseMethod("numbers")

# Results that are only the input of a later command, or are not numbers.
numbers.NULL <- numbers.tinytable <- numbers.survey.design <- function(result) NULL
numbers.ivars <- numbers.draws <- numbers.imputation <- function(result) NULL

numbers.numeric <- numbers.logLik <- function(result) data.frame(value = unname(c(result)))

limits <- function(estimate, se, df = Inf) {
  margin <- qt(0.975, df) * se
  data.frame(estimate, se, lower = estimate - margin, upper = estimate + margin)
}

coefficient_table <- function(estimate, cov, loglik, df = Inf) {
  se <- sqrt(diag(as.matrix(cov)))[names(estimate)]
  cbind(limits(estimate, se, df), loglik = as.numeric(loglik))
}

# One term of a fit, with the profile limits of its own package.
profiled <- function(fit, term, ...) {
  row <- numbers(fit)[term, ]
  row[c("lower", "upper")] <- as.list(confint(fit, term, ...)[1:2])
  row
}

# Fits

numbers.default <- function(result) coefficient_table(coef(result), vcov(result), logLik(result))

numbers.lm <- function(result) {
  coefficient_table(coef(result), vcov(result), logLik(result), df.residual(result))
}

numbers.glm <- function(result) {
  table <- numbers.default(result)
  # glm does not estimate a gamma's shape by maximum likelihood.
  if (family(result)$family == "Gamma") table$loglik <- NULL
  table
}

numbers.svyglm <- function(result) {
  limits(coef(result), survey::SE(result), survey::degf(result$survey.design))
}

numbers.glmmTMB <- function(result) {
  coefficient_table(glmmTMB::fixef(result)$cond, vcov(result)$cond, logLik(result))
}

numbers.merMod <- numbers.MixMod <- function(result) {
  coefficient_table(nlme::fixef(result), vcov(result), logLik(result))
}

numbers.mle2 <- function(result) {
  coefficient_table(bbmle::coef(result), bbmle::vcov(result), bbmle::logLik(result))
}

numbers.mmrm <- function(result) {
  table <- coef(summary(result))
  cbind(limits(table[, "Estimate"], table[, "Std. Error"], table[, "df"]), loglik = logLik(result)[1])
}

# The last equation's terms, since the equations repeat each other's names.
last_equation <- function(estimate, cov, loglik) {
  last <- !duplicated(names(estimate), fromLast = TRUE)
  cbind(limits(estimate[last], sqrt(diag(cov))[last]), loglik = as.numeric(loglik))
}

numbers.selection <- function(result) {
  last_equation(c(result$estimate), vcov(result), logLik(result))
}

numbers.SemiParBIV <- numbers.gjrm <- function(result) {
  last_equation(result$coefficients, result$Vb, logLik(result))
}

# Contrasts and tests

COLUMNS <- c(
  estimate = "estimate", Estimate = "estimate", emmean = "estimate", beta = "estimate",
  diff = "estimate", est = "estimate", contrast2_1 = "estimate",
  se = "se", SE = "se", std.error = "se", contrast2_1_se = "se",
  lower = "lower", conf.low = "lower", lower.CL = "lower", CI_L = "lower", lwr = "lower",
  lci = "lower", `2.5 %` = "lower",
  upper = "upper", conf.high = "upper", upper.CL = "upper", CI_U = "upper", upr = "upper",
  uci = "upper", `97.5 %` = "upper",
  loglik = "loglik"
)

numbers.data.frame <- numbers.matrix <- function(result) {
  table <- as.data.frame(result)
  table <- table[names(table) %in% names(COLUMNS)]
  setNames(table, COLUMNS[names(table)])
}

numbers.coeftest <- function(result) data.frame(estimate = result[, 1], se = result[, 2])

numbers.summary.glm <- function(result) numbers.coeftest(coef(result))

numbers.emmGrid <- function(result) numbers(as.data.frame(confint(result, adjust = "none")))

numbers.confint.glht <- function(result) numbers(result$confint)

numbers.TukeyHSD <- function(result) numbers(result[[1]])

numbers.htest <- function(result) data.frame(lower = result$conf.int[1], upper = result$conf.int[2])

numbers.anova <- function(result) data.frame(p_value = result[2, ncol(result)])

numbers.robin_output <- function(result) {
  data.frame(estimate = result$contrast$estimate, se = sqrt(diag(result$contrast$variance)))
}

# rbmi's difference between the arms at the last visit.
numbers.pool <- function(result) {
  table <- as.data.frame(result)
  row <- numbers(tail(table[startsWith(table$parameter, "trt"), ], 1))
  if (result$method == "rubin") row$mc_error <- row$se / sqrt(result$N)
  row
}

numbers.power.htest <- function(result) data.frame(power = result$power)

numbers.powerSim <- function(result) {
  power <- result$x / result$n
  data.frame(power, mc_error = sqrt(power * (1 - power) / result$n))
}
