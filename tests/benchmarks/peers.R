# Prints the seconds that one call takes, or NA without its package; peers.py runs this.
# Usage: Rscript peers.R PACKAGE CALL INPUT COLUMNS REPEATS ENOUGH_SECONDS
# INPUT holds the columns as doubles. CALL sees them by name and as the frame d, and sees grid.

args <- commandArgs(trailingOnly = TRUE)
if (!suppressMessages(require(args[1], character.only = TRUE, quietly = TRUE))) {
  cat("NA\n")
  quit()
}
options(np.messages = FALSE)

columns <- strsplit(args[4], ",")[[1]]
values <- readBin(args[3], "double", file.size(args[3]) / 8)
d <- setNames(data.frame(matrix(values, ncol = length(columns))), columns)
grid <- data.frame(x = seq(min(d$x), max(d$x), length.out = 401))
call <- str2lang(args[2])

# system.time rounds to milliseconds.
seconds <- function() {
  gc()
  start <- Sys.time()
  suppressWarnings(eval(call, d, globalenv()))
  as.double(Sys.time() - start, units = "secs")
}

# The first call is a warm-up, and counts only where it is too slow to repeat.
first <- seconds()
times <- if (first > 3 * as.double(args[6])) first
while (length(times) < as.integer(args[5]) && sum(times) < as.double(args[6])) {
  times <- c(times, seconds())
}
cat("\n", min(times), "\n")
