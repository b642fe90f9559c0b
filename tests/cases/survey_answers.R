# Writes survey_answers.csv from the simulated survey.csv. Run it in this folder.
suppressMessages(library(survey))
people <- read.csv("survey.csv")
people$unit <- people$stratum + people$psu
declare <- function(...) svydesign(..., data = people, nest = TRUE)
design <- declare(~psu, strata = ~stratum, weights = ~weight)
tight <- glm.control(epsilon = 1e-14, maxit = 200)

answer <- function(case, fit, design, terms = c("x", "treated")) {
  data.frame(case, term = terms, estimate = coef(fit)[terms],
             se = sqrt(diag(vcov(fit)))[terms], covariance = vcov(fit)[terms[1], terms[2]],
             df = degf(design))
}
regress <- function(case, outcome, family, on = design, ...) {
  formula <- reformulate(c("x", "treated"), outcome)
  answer(case, do.call(svyglm, list(formula, on, family = family, control = tight, ...)), on)
}
terms <- svyglm(event ~ x + region, design, family = quasibinomial(), control = tight)
joint <- regTermTest(terms, ~region, df = degf(design))
answers <- rbind(
  regress("gaussian", "score", gaussian()),
  regress("gaussian log", "cost", gaussian("log")),
  regress("logit", "event", quasibinomial()),
  regress("probit", "event", quasibinomial("probit")),
  regress("cloglog", "event", quasibinomial("cloglog")),
  regress("poisson", "count", quasipoisson()),
  regress("gamma", "cost", Gamma("log")),
  regress("weights", "event", quasibinomial(), declare(~1, weights = ~weight)),
  regress("clusters", "event", quasibinomial(), declare(~unit, weights = ~weight)),
  regress("strata", "event", quasibinomial(), declare(~1, strata = ~stratum, weights = ~weight)),
  regress("no weights", "event", quasibinomial(), declare(~psu, strata = ~stratum, probs = ~1)),
  regress("domain", "event", quasibinomial(), subset(design, x > 0.9)),
  regress("domain of rows", "event", quasibinomial(),
          subset(declare(~1, strata = ~stratum, weights = ~weight), x > 0.9)),
  answer("weibull", svysurvreg(Surv(time, died) ~ x + treated, design), design),
  answer("ordinal", svyolr(factor(grade) ~ x + treated, design, control = list(reltol = 1e-14)),
         design),
  data.frame(case = "joint", term = "region", estimate = joint$p[1], se = NA, covariance = NA,
             df = joint$ddf)
)
write.csv(format(answers, digits = 9, trim = TRUE), "survey_answers.csv", row.names = FALSE,
          quote = FALSE)
