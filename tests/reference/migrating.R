# The peers' output for docs/migrating.md. Run from this folder: Rscript migrating.R
suppressMessages({library(jsonlite); library(locfit); library(KernSmooth)})
set.seed(19)
n <- 150
d <- data.frame(x = runif(n), z = 3 * runif(n), g = sample(c("a", "b"), n, TRUE))
d$y <- sin(6 * d$x) + 0.3 * d$z + 0.3 * rt(n, 4)
d$count <- rnbinom(n, 3, mu = exp(1 + sin(5 * d$x)))
d[c("x", "z", "y")] <- round(d[c("x", "z", "y")], 5)
new <- data.frame(x = seq(0.1, 0.9, 0.1), z = seq(2.5, 0.5, -0.25))
surface <- function(..., kern = "tcub") fitted(locfit(y ~ lp(x, z, ...), data = d, kern = kern, ev = dat()))
robust <- predict(loess(y ~ x, d, family = "symmetric", surface = "direct", statistics = "exact"), new, se = TRUE)
binned <- locpoly(d$x, d$y, bandwidth = 0.08, gridsize = 4001, range.x = c(0, 1))
by <- mgcv::gam(y ~ s(x, by = g) + g + z, data = transform(d, g = factor(g)), method = "REML")
smooths <- mgcv::gam(y ~ s(x) + s(z), data = d, method = "REML")
counts <- mgcv::gam(count ~ s(x), data = d, family = mgcv::nb(), method = "REML")
suppressMessages(library(gam))
backfit <- gam::gam(y ~ lo(x) + z, data = d)
out <- list(
  rows = d, new = new,
  ksmooth_normal = ksmooth(d$x, d$y, "normal", 0.2, x.points = new$x)$y,
  ksmooth_box = ksmooth(d$x, d$y, "box", 0.2, x.points = new$x)$y,
  locpoly = approx(binned$x, binned$y, new$x)$y,
  locfit_h = surface(h = 0.9), locfit_gauss = surface(h = 0.9, kern = "gauss"),
  locfit_nn = surface(nn = 0.5), locfit_scaled = surface(nn = 0.5, scale = TRUE),
  symmetric = robust$fit, symmetric_se = robust$se.fit,
  gam_lo = fitted(backfit), gam_z = unname(coef(backfit)["z"]),
  gam_alone = fitted(gam::gam(y ~ lo(x, span = 0.3), data = d)),
  sj = bw.SJ(d$y),
  mgcv = fitted(smooths), mgcv_by = fitted(by), mgcv_nb = fitted(counts),
  mgcv_theta = counts$family$getTheta(TRUE),
  versions = sapply(c("stats", "locfit", "KernSmooth", "gam", "mgcv"), function(p) format(packageVersion(p)), simplify = FALSE)
)
write_json(lapply(out, function(v) if (is.numeric(v)) as.vector(v) else v), "migrating.json", digits = 10, dataframe = "columns", auto_unbox = TRUE)
