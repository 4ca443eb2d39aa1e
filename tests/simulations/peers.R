# One peer's default 95% intervals on many samples; peers.py runs this.
# Usage: Rscript peers.R PEER N SAMPLES POINTS INPUT OUTPUT
# INPUT holds doubles: the grid, then x and y of each sample.
# OUTPUT gets the lower and upper limits of each sample.

suppressMessages(library(locfit))

limits <- function(fit, half_width) c(fit - half_width, fit + half_width)

normal_limits <- function(model, grid) {
  p <- predict(model, data.frame(x = grid), se.fit = TRUE)
  limits(p$fit, qnorm(0.975) * p$se.fit)
}

peers <- list(
  "loess" = function(x, y, grid) {
    p <- predict(loess(y ~ x), data.frame(x = grid), se = TRUE)
    limits(p$fit, qt(0.975, p$df) * p$se.fit)
  },
  "locfit" = function(x, y, grid) normal_limits(locfit(y ~ x), grid),
  "locfit scb" = function(x, y, grid) {
    # scb works only on its own grid, so carry its multiple of the norm of l(x) over to ours.
    band <- suppressWarnings(scb(x, y))
    multiple <- (band$upper[1] - band$coef[1]) / band$sd[1]
    p <- predict(locfit(y ~ x), data.frame(x = grid), se.fit = TRUE)
    limits(p$fit, multiple * p$se.fit / p$residual.scale)
  },
  "mgcv gam" = function(x, y, grid) normal_limits(mgcv::gam(y ~ s(x)), grid)
)

args <- commandArgs(trailingOnly = TRUE)
n <- as.integer(args[2])
input <- file(args[5], "rb")
output <- file(args[6], "wb")
grid <- readBin(input, "double", as.integer(args[4]))
for (i in seq_len(as.integer(args[3]))) {
  x <- readBin(input, "double", n)
  y <- readBin(input, "double", n)
  writeBin(as.double(peers[[args[1]]](x, y, grid)), output)
}
close(input)
close(output)
