# Writes mixed.json, which tests/additive/test_random.py reads. From this folder: Rscript mixed.R

suppressMessages({
  library(lme4)
  library(fixest)
})
set.seed(3)
id <- rep(1:120, each = 4)
d <- data.frame(id, clinic = (id - 1) %% 8, rater = sample(9, 480, TRUE), week = rep(0:3, 120))
d$x <- round(rnorm(480), 3)
d$arm <- c("a", "b")[1 + (id > 60)]
d$w <- sample(3, 480, TRUE)
eta <- 0.5 * d$x + 0.6 * (d$arm == "b") + rnorm(120, 0, 1.5)[id]
more <- rnorm(120, 0, 0.5)[id] * d$week + rnorm(8)[d$clinic + 1] + rnorm(9, 0, 0.5)[d$rater]
d$y <- round(eta + more + rnorm(480), 3)
d$event <- rbinom(480, 1, plogis(eta))
d$count <- rpois(480, exp((eta + more) / 3))
d$ward <- d$id %% 3

control <- glmerControl("bobyqa", tolPwrss = 1e-11)
mixed <- function(formula, family = NULL, weights = NULL) {
  arguments <- list(as.formula(formula), d, weights = if (!is.null(weights)) d[[weights]])
  fit <- if (is.null(family)) do.call(lmer, arguments) else do.call(glmer, c(arguments, family = family, control = list(control)))
  list(
    formula = formula, family = family, weights = weights, params = fixef(fit)[-1],
    bse = sqrt(diag(as.matrix(vcov(fit))))[-1], variances = sort(unlist(lapply(VarCorr(fit), diag))),
    fitted = fitted(fit)[1:40], criterion = if (is.null(family)) REMLcrit(fit) else -2 * logLik(fit)[1]
  )
}
absorbed <- function(formula) {
  fit <- feols(as.formula(formula), d, vcov = "iid", fixef.tol = 1e-10, notes = FALSE)
  list(formula = formula, params = coef(fit), fitted = fitted(fit)[1:40], ssr = sum(resid(fit)^2))
}
cases <- list(
  mixed("y ~ arm + x + (1 | id)"),
  mixed("y ~ arm + x + (1 + week | id)"),
  mixed("y ~ arm + x + week + (week || id)"),
  mixed("y ~ arm + x + (1 + week | id) + (1 | clinic) + (1 | rater)", weights = "w"),
  mixed("y ~ arm + x + (1 | clinic / ward) + (0 + week | id)"),
  mixed("event ~ arm + x + (1 | id)", "binomial"),
  mixed("count ~ arm + x + (1 | id) + (1 | rater)", "poisson")
)
effects <- lapply(
  c("y ~ x | id[week]", "y ~ x | rater + clinic^week", "y ~ x | rater[[week]] + id", "y ~ x | id + clinic^arm[week, w]"),
  absorbed
)
jsonlite::write_json(
  list(data = d, mixed = cases, absorbed = effects), "mixed.json",
  dataframe = "columns", digits = 8, auto_unbox = TRUE, null = "null"
)
