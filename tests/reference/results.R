# Writes results.json, which tests/test_against_r.py reads. From this folder: Rscript results.R
#
# A case holds the name of its data, the formula and options that ask kernstat for the same fit,
# and R's numbers. So the conversions between the packages' conventions are all in this file.

suppressMessages({
  library(locfit)
  library(np)
})
options(np.messages = FALSE)

# Data ---------------------------------------------------------------------------------------------

# Rounding before any fit makes the stored inputs exactly those that R saw.
rounded <- function(..., digits = 7) {
  frame <- data.frame(...)
  frame[] <- lapply(frame, function(v) if (is.double(v)) as.double(sprintf("%.*f", digits, v)) else v)
  frame
}

# Each data set has the rows to fit, and new points to predict at.
one_predictor <- function(x, y, ...) {
  list(rows = rounded(x, y, ...), new = rounded(x = seq(min(x), max(x), length.out = 14)[2:13]))
}

with_outliers <- function(y) {
  wild <- sample(length(y), length(y) / 10)
  y[wild] <- y[wild] + sample(c(-1, 1), length(wild), TRUE) * runif(length(wild), 5, 20)
  y
}

surface <- function(n) {
  x1 <- runif(n)
  x2 <- rnorm(n, 50, 10)
  x3 <- rlnorm(n, 0, 0.4)
  x4 <- runif(n, -3, 3)
  y <- sin(4 * x1) + x1 * (x2 - 50) / 10 + log(x3) + x4^2 / 9 + rnorm(n, 0, 0.3)
  rounded(x1, x2, x3, x4, y, wild = with_outliers(y), count = rpois(n, exp(1 + sin(4 * x1))))
}

mixed <- function(n) {
  x1 <- runif(n)
  x2 <- runif(n, -2, 2)
  x3 <- runif(n, 0, 10)
  g <- factor(sample(c("a", "b", "c"), n, TRUE))
  # np measures an ordered factor's distances in its labels, so these are the ranks.
  o <- ordered(sample(4, n, TRUE), 1:4)
  mean <- sin(5 * x1) + x2^2 / 3 + cos(x3 / 2) + 0.5 * (g == "b") + 0.2 * as.integer(o)
  rounded(x1, x2, x3, g, o, y = mean + rnorm(n, 0, 0.4))
}

held_out <- function(frame) list(rows = frame[-(1:12), ], new = frame[1:12, ])

set.seed(1)
data <- list(
  uniform = local({
    x <- runif(100)
    y <- sin(6 * x) + rnorm(100, 0, 0.3)
    one_predictor(x, y, wild = with_outliers(y), w = runif(100, 0.2, 5))
  }),
  skewed = local({
    x <- rlnorm(83, 0, 0.7)
    one_predictor(x, log(x) + rnorm(83, 0, 0.3))
  }),
  cars = one_predictor(cars$speed, cars$dist),
  discrete = local({
    x <- runif(200)
    one_predictor(x, rbinom(200, 1, plogis(sin(6 * x))), count = rpois(200, exp(1 + sin(6 * x))))
  }),
  surface = held_out(surface(162)),
  mixed = held_out(mixed(162)),
  mixed500 = list(rows = mixed(500))
)

# locfit raises a standard error to that of the global polynomial, which happens at the last point.
data$discrete$new <- head(data$discrete$new, -1)

case <- function(name, formula, options, ...) {
  list(data = name, formula = formula, options = Filter(Negate(is.null), options), ...)
}

# f applied to every combination of the other arguments.
each <- function(f, ...) {
  .mapply(f, expand.grid(..., stringsAsFactors = FALSE, KEEP.OUT.ATTRS = FALSE), NULL)
}

# loess and lowess ---------------------------------------------------------------------------------

direct_loess <- function(name, formula, ...) {
  do.call(loess, list(
    as.formula(formula), data[[name]]$rows, ..., surface = "direct", statistics = "exact"
  ))
}

loess_fits <- function(fit, name, formula, options) {
  case(name, formula, options,
    fitted = unname(fitted(fit)), predicted = unname(predict(fit, data[[name]]$new))
  )
}

loess_case <- function(name, formula, span, degree, parametric = NULL) {
  fit <- direct_loess(name, formula,
    span = span, degree = degree, parametric = if (is.null(parametric)) FALSE else parametric
  )
  p <- predict(fit, data[[name]]$new, se = TRUE)
  options <- list(span = span, degree = degree, parametric = if (length(parametric)) I(parametric))
  c(
    loess_fits(fit, name, formula, options), fit[c("one.delta", "two.delta", "trace.hat", "enp", "s")],
    list(se = unname(p$se.fit), upper = unname(p$fit + qt(0.975, p$df) * p$se.fit))
  )
}

weighted_case <- function(span, degree) {
  fit <- direct_loess("uniform", "y ~ x", span = span, degree = degree, weights = data$uniform$rows$w)
  loess_fits(fit, "uniform", "y ~ x", list(span = span, degree = degree, weights = "w"))
}

# R counts the first, unweighted fit among its iterations.
symmetric_case <- function(name, formula, degree, iterations) {
  fit <- direct_loess(name, formula,
    span = 0.5, degree = degree, family = "symmetric", iterations = iterations
  )
  loess_fits(fit, name, formula, list(span = 0.5, degree = degree, robust_iter = iterations - 1))
}

lowess_case <- function(response, span, iter) {
  rows <- data$uniform$rows
  fit <- lowess(rows$x, rows[[response]], f = span, iter = iter, delta = 0)
  case("uniform", paste(response, "~ x"), list(span = span, degree = 1, robust_iter = iter),
    fitted = fit$y[rank(rows$x)]
  )
}

anova_case <- function(name, formula, spans, degree) {
  fits <- lapply(spans, function(span) direct_loess(name, formula, span = span, degree = degree))
  table <- anova(fits[[1]], fits[[2]])
  case(name, formula, list(degree = degree),
    spans = spans, F = table[2, "F-value"], p = table[2, "Pr(>F)"]
  )
}

two <- "y ~ x1 + x2"
three <- "y ~ x1 + x2 + x3"
four <- "y ~ x1 + x2 + x3 + x4"

loess_cases <- c(
  each(loess_case,
    name = c("uniform", "skewed"), formula = "y ~ x", span = c(0.15, 0.29, 0.75, 1, 2.5), degree = 0:2
  ),
  each(loess_case, name = "cars", formula = "y ~ x", span = c(0.5, 0.75), degree = 1:2),
  each(loess_case, name = "surface", formula = c(two, three, four), span = c(0.5, 1.5), degree = 0:2),
  each(loess_case, name = "surface", formula = c(two, three), span = 0.5, degree = 1:2, parametric = "x2"),
  list(loess_case("surface", four, 0.6, 1, c("x1", "x3")))
)

symmetric_cases <- c(
  each(symmetric_case, name = "uniform", formula = c("y ~ x", "wild ~ x"), degree = 1:2, iterations = c(2, 4)),
  each(symmetric_case, name = "skewed", formula = "y ~ x", degree = 2, iterations = 4),
  each(symmetric_case, name = "surface", formula = c(two, "wild ~ x1 + x2"), degree = 1:2, iterations = 4)
)

anova_cases <- list(
  anova_case("uniform", "y ~ x", c(0.75, 0.3), 2),
  anova_case("uniform", "y ~ x", c(0.5, 0.2), 1),
  anova_case("cars", "y ~ x", c(1, 0.5), 2),
  anova_case("surface", two, c(0.9, 0.4), 2)
)

# np -----------------------------------------------------------------------------------------------

# np's Epanechnikov kernel has variance 1.
np_width <- c(gaussian = 1, epanechnikov = sqrt(5), uniform = 1)

np_bandwidth <- function(rows, formula, kernel, degree, ...) {
  names <- all.vars(as.formula(formula))
  # np warns that the uniform kernel has no order.
  suppressWarnings(npregbw(
    xdat = rows[names[-1]], ydat = rows[[names[1]]], regtype = c("lc", "ll")[degree + 1],
    ckertype = kernel, ukertype = "liracine", okertype = "liracine", ...
  ))
}

np_options <- function(bw, kernel, degree) {
  lambda <- setNames(as.list(bw$bw[!bw$icon]), bw$xnames[!bw$icon])
  list(
    kernel = kernel, degree = degree, bandwidth = np_width[[kernel]] * bw$bw[bw$icon],
    factor_bandwidth = if (length(lambda)) lambda
  )
}

np_case <- function(name, formula, bws, kernel, degree) {
  rows <- data[[name]]$rows
  bw <- np_bandwidth(rows, formula, kernel, degree, bws = bws, bandwidth.compute = FALSE)
  fit <- function(...) suppressWarnings(npreg(bw, txdat = rows[bw$xnames], tydat = rows$y, ...))
  at_new <- fit(exdat = data[[name]]$new[bw$xnames], gradients = TRUE)
  result <- case(name, formula, np_options(bw, kernel, degree),
    fitted = fitted(fit()), predicted = fitted(at_new)
  )
  # At degree 0 np differentiates the fitted curve, where kernstat gives the local slope.
  if (degree == 1) result$gradients <- setNames(data.frame(at_new$grad), bw$xnames)[bw$icon]
  result
}

np_cases <- c(
  each(np_case, name = "uniform", formula = "y ~ x", bws = c(0.08, 0.25), kernel = names(np_width), degree = 0:1),
  each(np_case, name = "mixed", formula = two, bws = list(c(0.3, 1.1)), kernel = names(np_width), degree = 0:1),
  each(np_case, name = "mixed", formula = c("y ~ x1 + g", "y ~ x1 + o"), bws = list(c(0.1, 0.3)), kernel = "gaussian", degree = 0:1),
  each(np_case, name = "mixed", formula = "y ~ x1 + x2 + g + o", bws = list(c(0.3, 1.1, 0.2, 0.6)), kernel = names(np_width), degree = 0:1)
)

# locfit -------------------------------------------------------------------------------------------

# The documented name "trwt" gives the tricube in locfit 1.5-9.12.
locfit_kernel <- c(
  uniform = "rect", triangular = "tria", epanechnikov = "epan", biweight = "bisq",
  triweight = "triweight", tricube = "tcub", gaussian = "gauss"
)

# Fits and standard errors on the link scale, with no interpolation.
locfit_at <- function(x, y, at, window, kernel, degree, ...) {
  # locfit's Gaussian kernel has standard deviation h / 2.5.
  h <- max(0, window$bandwidth) * if (kernel == "gaussian") 2.5 else 1
  fit <- locfit.raw(x, y,
    alpha = c(max(0, window$span), h), deg = degree, kern = locfit_kernel[[kernel]], ev = at, ...
  )
  predict(fit, where = "fitp", se.fit = TRUE, tr = identity)
}

locfit_case <- function(window, kernel, degree) {
  set <- data$uniform
  fit <- function(at) locfit_at(set$rows$x, set$rows$y, at, window, kernel, degree)$fit
  options <- c(window, kernel = kernel, degree = degree)
  # locfit's box includes the row on its edge, which takes one more row in kernstat.
  if (kernel == "uniform" && length(window$span)) options$span <- window$span + 1 / nrow(set$rows)
  case("uniform", "y ~ x", options, fitted = fit(dat()), predicted = fit(set$new$x))
}

likelihood_case <- function(family, window, kernel, degree) {
  set <- data$discrete
  response <- c(binomial = "y", poisson = "count")[[family]]
  p <- locfit_at(set$rows$x, set$rows[[response]], set$new$x, window, kernel, degree, family = family)
  case("discrete", paste(response, "~ x"), c(window, kernel = kernel, degree = degree),
    family = family, predicted = p$fit, se = p$se.fit
  )
}

windows <- list(list(bandwidth = 0.25), list(span = 0.4))
locfit_cases <- each(locfit_case, window = windows, kernel = names(locfit_kernel), degree = 0:3)
likelihood_cases <- each(likelihood_case,
  family = c("binomial", "poisson"), window = windows, kernel = c("tricube", "epanechnikov"), degree = 0:2
)

# Selection ----------------------------------------------------------------------------------------

designs <- list(runif, function(n) rbeta(n, 2, 2), function(n) rbeta(n, 1, 2), function(n) seq_len(n) / n)
curves <- list(
  function(x) sin(2 * pi * x), function(x) sin(12 * x), function(x) 2 * x, function(x) exp(2 * x),
  function(x) x + 2 * exp(-60 * (x - 0.5)^2), function(x) 3 * abs(x - 0.4), function(x) 1 * (x > 0.5)
)

varied_rows <- function() {
  n <- sample(40:150, 1)
  x <- sample(designs, 1)[[1]](n)
  noise <- runif(1, 0.1, 0.6) * (if (runif(1) < 0.3) 0.3 + 1.5 * x else 1) * rt(n, sample(c(5, Inf), 1))
  rounded(x = x * 10^sample(0:2, 1), y = sample(curves, 1)[[1]](x) + noise, digits = 3)
}

selection_case <- function(name, formula, criterion, kernel, degree, ...) {
  rows <- data[[name]]$rows
  method <- c(cv = "cv.ls", aicc = "cv.aic")[[criterion]]
  bw <- np_bandwidth(rows, formula, kernel, degree, bwmethod = method, ...)
  # Hurvich, Simonoff and Tsai's form of AICc is per row, and leaves out a constant.
  objective <- if (criterion == "cv") bw$fval else nrow(rows) * (bw$fval + log(2 * pi))
  case(name, formula, np_options(bw, kernel, degree), criterion = criterion, objective = objective)
}

plugin_case <- function(name) {
  rows <- data[[name]]$rows
  case(name, "y ~ x", list(kernel = "gaussian", degree = 1), dpill = KernSmooth::dpill(rows$x, rows$y))
}

regular_rows <- function(curve, n) {
  x <- runif(n)
  list(rows = rounded(x, y = curves[[curve]](x) + rnorm(n, 0, 0.3), digits = 4))
}

set.seed(2)
varied <- sprintf("varied%03d", 1:100)
data[varied] <- lapply(varied, function(name) list(rows = varied_rows()))
regular <- sprintf("regular%d", 1:8)
data[regular] <- each(regular_rows, curve = c(1, 2, 4, 5), n = c(300, 1000))

selection_cases <- do.call(c, lapply(seq_along(varied), function(i) {
  each(selection_case,
    name = varied[i], formula = "y ~ x", criterion = c("cv", "aicc"),
    kernel = if (i %% 5 == 0) "epanechnikov" else "gaussian", degree = if (i %% 3 == 0) 0 else 1
  )
}))

# Output -------------------------------------------------------------------------------------------

cases <- list(
  loess = loess_cases,
  weighted = each(weighted_case, span = c(0.3, 0.75), degree = 0:2),
  symmetric = symmetric_cases,
  lowess = each(lowess_case, response = c("y", "wild"), span = c(0.3, 2 / 3), iter = c(0, 1, 3)),
  anova = anova_cases,
  np = np_cases,
  locfit = locfit_cases,
  likelihood = likelihood_cases,
  selection = selection_cases,
  mixed_selection = list(
    selection_case("mixed500", "y ~ x1 + x2 + x3 + g + o", "cv", "gaussian", 1, nmulti = 5)
  ),
  plugin = lapply(regular, plugin_case)
)

packages <- c("stats", "np", "locfit", "KernSmooth")
versions <- sapply(packages, function(p) format(packageVersion(p)), simplify = FALSE)
for (name in names(data)) for (part in names(data[[name]])) rownames(data[[name]][[part]]) <- NULL
jsonlite::write_json(list(versions = versions, data = data, cases = cases), "results.json",
  dataframe = "columns", auto_unbox = TRUE, digits = NA
)
