# Writes quantreg's local linear quantiles: Rscript tests/reference/quantreg.R
set.seed(1)
x <- round(runif(250), 4)
y <- round(sin(5 * x) + (0.3 + x) * rexp(250), 4)
fits <- do.call(rbind, lapply(c(0.03, 0.1, 0.5), function(h) do.call(rbind, lapply(
  c(0.1, 0.5, 0.9),
  function(q) with(quantreg::lprq(x, y, h, q, m = 12), data.frame(h, q, x = xx, value = fv, slope = dv))
))))
write.csv(data.frame(x, y), "tests/reference/quantreg-data.csv", row.names = FALSE)
write.csv(fits, "tests/reference/quantreg-fits.csv", row.names = FALSE)
