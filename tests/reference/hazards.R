# Writes hazards.json, which tests/test_survival.py reads. From this folder: Rscript hazards.R

library(survival)
set.seed(5)
n <- 300
d <- data.frame(x = round(rnorm(n), 3), g = sample(c("a", "b", "c"), n, TRUE), o = round(runif(n), 2))
d$site <- sample(c("east", "north", "west"), n, TRUE)
d$family <- sample(60, n, TRUE)
d$w <- round(runif(n, 0.5, 3), 2)
d$k <- sample(3, n, TRUE)
life <- rexp(n, exp(0.7 * d$x + 0.5 * (d$g == "b")) / 8)
end <- runif(n, 1, 25)
d$years <- ceiling(pmin(life, end))
d$exact <- round(pmin(life, end), 5)
d$died <- as.integer(life < end)
d$start <- floor(d$years * runif(n) * rbinom(n, 1, 0.6))

case <- function(time = "years", entry = NULL, strata = NULL, weights = NULL, offset = NULL,
                 groups = NULL, ties = "efron") {
  left <- sprintf("Surv(%s)", paste(c(entry, time, "died"), collapse = ", "))
  right <- c("g", "x", sprintf("strata(%s)", strata), sprintf("offset(%s)", offset))
  d$used <- if (is.null(weights)) 1 else as.double(d[[weights]])
  d$unit <- if (is.null(groups)) seq_len(n) else d[[groups]]
  robust <- !is.null(groups) || identical(weights, "w")
  arguments <- list(reformulate(right, str2lang(left)), d, weights = d$used, ties = ties, eps = 1e-11)
  fit <- do.call(coxph, c(arguments, if (robust) list(cluster = d$unit)))
  curves <- summary(survfit(fit, d[1:3, ], conf.type = "log-log"), times = c(2, 6))
  list(
    time = time, groups = groups, robust = robust,
    options = list(entry = entry, strata = strata, weights = weights, offset = offset, ties = ties),
    params = coef(fit), bse = sqrt(diag(vcov(fit))), llf = fit$loglik[2], resid = resid(fit)[1:20],
    survival = c(curves$surv), lower = c(curves$lower), zph = cox.zph(fit)$table[, "chisq"]
  )
}
cases <- list(
  case(), case("exact"), case(ties = "breslow"), case(strata = "site"), case(entry = "start"),
  case(weights = "k", offset = "o"), case(weights = "w"), case(groups = "family"),
  case(entry = "start", strata = "site", weights = "w", groups = "family")
)
jsonlite::write_json(
  list(data = d, cases = cases), "hazards.json",
  dataframe = "columns", digits = 10, auto_unbox = TRUE, null = "null"
)
