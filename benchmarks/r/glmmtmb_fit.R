source("glmmtmb_common.R")

time_each(function(frame) interaction_of(fit_laplace(frame)))
