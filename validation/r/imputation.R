# rbmi's conditional mean imputation, with a jackknife, from each patient's dropout.
conditional_means <- function(data, strategy) {
  data$id <- factor(data$id)
  data$treatment <- relevel(data$treatment, "TAU")
  missed <- data[is.na(data$bdi), ]
  events <- cbind(missed[!duplicated(missed$id), c("id", "visit")], strategy)
  roles <- function(covariates) rbmi::set_vars("id", "visit", "bdi", "treatment", covariates)
  model <- roles(c("visit*treatment", "visit*baseline"))
  drawn <- rbmi::draws(data, events, model, rbmi::method_condmean(type = "jackknife"), quiet = TRUE)
  imputed <- rbmi::impute(drawn, c(TAU = "TAU", BtheB = "TAU"))
  rbmi::pool(rbmi::analyse(imputed, vars = roles("baseline")))
}
