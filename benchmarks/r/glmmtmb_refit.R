source("glmmtmb_common.R")

# Every frame is the same trial, and its fit is not timed.
trial <- read.csv(frame_files[1])
fit <- glmmTMB(y ~ arm * month + (1 | id), trial, family = binomial)
set.seed(1)

time_each(function(frame) {
  refit(fit, simulate(fit)[[1]])
  interaction_of(fit)
})
