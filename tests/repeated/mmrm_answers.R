# Writes mmrm_answers.csv: R's mmrm on ../cases/three_arms.csv, for every structure.
# The contrast is high against placebo at week 24, averaged over all subjects.
library(mmrm)

trial <- read.csv("../cases/three_arms.csv")
trial <- transform(
  trial,
  week = factor(week, paste("Week", c(2, 4, 8, 12, 24))), patient = factor(patient), arm = factor(arm)
)
mean_terms <- ~ week * arm + arm * baseline + site
last <- trial[trial$week == "Week 24", ]
averaged <- function(level) {
  last$arm[] <- level
  colMeans(model.matrix(mean_terms, last))
}
contrast <- averaged("high") - averaged("placebo")

answer <- function(structure, by, reml) {
  term <- sprintf("%s(week | %spatient)", structure, if (by) "arm / " else "")
  fit <- function(...) {
    mmrm(
      as.formula(paste("score", deparse(mean_terms), "+", term)), trial,
      reml = reml, optimizer = "BFGS", optimizer_control = list(reltol = 1e-15, maxit = 5000), ...
    )
  }
  plain <- fit()
  found <- df_1d(plain, contrast)
  adjusted <- if (reml) df_1d(fit(method = "Kenward-Roger", vcov = "Kenward-Roger-Linear"), contrast)
  data.frame(
    structure, by, reml, loglik = as.numeric(logLik(plain)), aic = AIC(plain), estimate = found$est,
    se = found$se, df = found$df, adjusted_se = if (reml) adjusted$se else NA
  )
}

structures <- c("us", "toep", "toeph", "ar1", "ar1h", "cs", "csh", "ad", "adh")
rows <- c(
  lapply(structures, answer, by = FALSE, reml = TRUE),
  lapply(c("us", "toep", "csh"), answer, by = TRUE, reml = TRUE),
  lapply(c("us", "adh"), answer, by = FALSE, reml = FALSE),
  list(answer("toeph", by = TRUE, reml = FALSE))
)
write.csv(format(do.call(rbind, rows), digits = 9), "mmrm_answers.csv", row.names = FALSE, quote = FALSE)
