# The R side of harness.py: frames arrive as CSV files, and results leave in report.csv.

frame_files <- commandArgs(trailingOnly = TRUE)
now <- function() as.numeric(Sys.time())
report <- function(rows) write.csv(do.call(rbind, rows), "report.csv", row.names = FALSE)

# `analyse` turns a frame into a named vector of answers.
time_each <- function(analyse) {
  report(lapply(frame_files, function(file) {
    frame <- read.csv(file)
    start <- now()
    answer <- analyse(frame)
    c(seconds = now() - start, answer)
  }))
}
