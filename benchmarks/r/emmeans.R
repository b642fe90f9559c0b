source("common.R")
library(emmeans)

# As on our side, the fit is not timed.
report(lapply(frame_files, function(file) {
  frame <- read.csv(file, stringsAsFactors = TRUE)
  fit <- lm(y ~ arm * site + x, frame)
  start <- now()
  effects <- contrast(emmeans(fit, ~ arm | site), "trt.vs.ctrl")
  table <- summary(effects, by = NULL, infer = TRUE, adjust = Sys.getenv("CONTRASTS_ADJUST"))
  c(seconds = now() - start, estimate = table$estimate[30], se = table$SE[30])
}))
