source("glmmtmb_common.R")

# Every frame is the same trial, and its fit is not timed.
trial <- read.csv(frame_files[1])
fit <- glmmTMB(y ~ arm * month + (1 | id), trial, family = binomial)

time_each(function(frame) {
  limits <- confint(fit, parm = 4, method = "profile")
  c(lower = limits[1, 1], upper = limits[1, 2])
})
