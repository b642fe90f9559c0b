source("common.R")

packages <- read.csv(frame_files[1])$package
versions <- sapply(packages, function(name) packageDescription(name)$Version)
report(list(data.frame(package = c("R", packages), version = c(format(getRversion()), versions))))
