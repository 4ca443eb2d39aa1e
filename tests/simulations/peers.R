# One peer's 95% intervals and band on many samples; peers.py runs this.
# Usage: Rscript peers.R PEER N SAMPLES POINTS INPUT OUTPUT
# INPUT holds doubles: the grid, then x and y of each sample.
# OUTPUT gets the fit, and the half-widths of the interval and of the band, for each sample.

suppressMessages(library(locfit))

set.seed(1)

# The basis doubles until mgcv's own check accepts it, and it is not nearly used up.
checked_gam <- function(x, y) {
  for (k in c(10, 20, 40, 80)) {
    model <- mgcv::gam(y ~ s(x, k = k, bs = "cr"), method = "REML")
    check <- mgcv::k.check(model, n.rep = 100)
    if (check[, "p-value"] > 0.05 && check[, "edf"] < 0.8 * check[, "k'"]) break
  }
  model
}

peers <- list(
  "mgcv" = function(x, y, grid) {
    model <- checked_gam(x, y)
    basis <- predict(model, data.frame(x = grid), type = "lpmatrix")
    covariance <- vcov(model, unconditional = TRUE)
    se <- sqrt(rowSums(basis %*% covariance * basis))
    # The band holds 95% of the curves that are drawn from the posterior.
    draws <- basis %*% t(mgcv::rmvn(2000, rep(0, ncol(basis)), covariance))
    c(basis %*% coef(model), qnorm(0.975) * se, quantile(apply(abs(draws) / se, 2, max), 0.95) * se)
  },
  "locfit" = function(x, y, grid) {
    spans <- 2^seq(-4, 0, 0.5)
    scores <- sapply(spans, function(a) suppressWarnings(gcv(y ~ lp(x, nn = a), maxk = 500))[["gcv"]])
    span <- spans[which.min(scores)]
    # scb works only on its own grid, so carry its multiple of the norm of l(x) over to ours.
    band <- suppressWarnings(scb(x, y, alpha = span, maxk = 500))
    multiple <- (band$upper[1] - band$coef[1]) / band$sd[1]
    p <- predict(locfit(y ~ lp(x, nn = span), maxk = 500), data.frame(x = grid), se.fit = TRUE)
    c(p$fit, qnorm(0.975) * p$se.fit, multiple * p$se.fit / p$residual.scale)
  }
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
