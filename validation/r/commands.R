# The first frame holds commands, the second the names of the data, and the rest the data.

source("common.R")
for (file in c("numbers.R", "likelihoods.R", "imputation.R")) {
  source(file.path(Sys.getenv("VALIDATION_SCRIPTS"), file))
}

commands <- read.csv(frame_files[1])$code
frames <- lapply(frame_files[-(1:2)], read.csv, stringsAsFactors = TRUE)
list2env(setNames(frames, read.csv(frame_files[2])$name), globalenv())

numbers_of_command <- function(command) {
  set.seed(1)
  found <- numbers(eval(parse(text = commands[command]), globalenv()))
  if (is.null(found)) return(NULL)
  found <- as.matrix(found)
  term <- if (is.null(rownames(found))) seq_len(nrow(found)) else rownames(found)
  data.frame(command, term, name = colnames(found)[col(found)], value = c(found))
}

# One run shows every command that fails.
results <- lapply(seq_along(commands), function(at) try(numbers_of_command(at), silent = TRUE))
failed <- sapply(results, inherits, "try-error")
if (any(failed)) stop(paste0("\n", commands[failed], "\n", results[failed]), call. = FALSE)
report(results)
