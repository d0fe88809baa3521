# Cox models, survival curves and censoring on both sides. Run from the project's root.
library(survival)
set.seed(1)
n <- 150
d <- data.frame(x = round(rnorm(n, 50, 10)), g = sample(c("a", "b", "c"), n, TRUE),
                z = rbinom(n, 1, 0.5), site = sample(c("north", "south"), n, TRUE),
                id = sample(40, n, TRUE), w = round(runif(n, 0.5, 3), 2), k = sample(3, n, TRUE))
d$start <- sample(0:8, n, TRUE) * rbinom(n, 1, 0.6)
d$stop <- d$start + ceiling(rexp(n, exp((d$x - 50) / 20 + (d$g == "b") / 2) / 12))
d$status <- rbinom(n, 1, 0.75)
d$cause <- d$status * sample(2, n, TRUE)
d$lo <- ifelse(d$stop < 4, NA, ifelse(d$k == 1, d$stop, d$stop - 3))
d$hi <- ifelse(d$status == 0 & d$stop >= 4, NA, d$stop)
new <- d[c(1, 2, 5), ]
times <- c(3, 10, 20.5)
plain <- function(x) unname(unclass(x))

cox <- function(formula, ties, weights) {
  d$case <- if (is.na(weights)) rep(1, n) else as.numeric(d[[weights]])
  fit <- function(...) coxph(as.formula(formula), d, weights = case, ties = ties, model = TRUE,
                             control = coxph.control(eps = 1e-12, toler.chol = 1e-13), ...)
  m <- fit(robust = FALSE)
  d$row <- seq_len(n)
  curves <- lapply(seq_len(nrow(new)), function(i) survfit(m, new[i, ]))
  at <- function(part) sapply(curves, function(s) summary(s, times)[[part]])
  quantiles <- sapply(curves, function(s) unlist(quantile(s, 0.4)))
  list(formula = formula, ties = ties, weights = weights, coef = plain(coef(m)),
       se = plain(sqrt(diag(vcov(m)))), loglik = m$loglik, bic = BIC(m), score = m$score,
       wald = m$wald.test, concordance = plain(m$concordance["concordance"]),
       robust = plain(sqrt(diag(vcov(coxph(as.formula(formula), d, weights = case, ties = ties, cluster = row))))),
       clustered = plain(sqrt(diag(vcov(coxph(as.formula(formula), d, weights = case, ties = ties, cluster = id))))),
       link = plain(predict(m, new, reference = "sample")),
       martingale = plain(resid(m))[1:20], deviance = plain(resid(m, "deviance"))[1:20],
       scores = plain(resid(m, "score"))[1:10, ], dfbetas = plain(resid(m, "dfbetas"))[1:10, ],
       schoenfeld = plain(colSums(resid(m, "schoenfeld")^2)),
       ph = lapply(c(km = "km", identity = "identity", log = "log"),
                   function(g) plain(cox.zph(m, g)$table[, "chisq"])),
       survival = sapply(c("surv", "std.err", "lower", "upper"), function(part) c(at(part))),
       quantiles = t(plain(quantiles)),
       rmst = sapply(curves, function(s) plain(summary(s, rmean = 20.5)$table["rmean"])))
}
cases <- expand.grid(left = c("Surv(stop, status)", "Surv(start, stop, status)"),
                     right = c("x + g + z", "x + g + z + strata(site)"),
                     ties = c("efron", "breslow"), weights = c(NA, "k"), stringsAsFactors = FALSE)
cases <- cases[c(1, 4, 6, 7, 10, 11, 16), ]
fits <- with(cases, plain(Map(cox, paste(left, "~", right), ties, weights)))

curves <- function(left, weights) {
  d$case <- if (is.na(weights)) rep(1, n) else as.numeric(d[[weights]])
  d$row <- seq_len(n)
  k <- survfit(as.formula(paste(left, "~ g")), d, weights = case, id = row, robust = weights %in% "w")
  s <- summary(k, times)
  left_ <- sub("status", "factor(cause)", left)
  j <- summary(survfit(as.formula(paste(left_, "~ g")), d, weights = case, id = row), times, rmean = 20.5)
  list(left = left, weights = weights, at = cbind(s$surv, s$std.err, s$lower, s$upper),
       quantiles = sapply(quantile(k, c(0.25, 0.5)), function(q) c(t(q))),
       rmst = plain(summary(k, rmean = 20.5)$table[, c("rmean", "se(rmean)")]),
       incidence = j$pstate[, -1], incidence_se = j$std.err[, -1], lost = plain(j$table[-(1:3), "rmean"]))
}
log_rank <- list(
  plain = survdiff(Surv(stop, status) ~ g, d)$chisq,
  stratified = survdiff(Surv(stop, status) ~ g + strata(site), d)$chisq,
  late = coxph(Surv(start, stop - id / 1000 - x / 1e5, status) ~ g, d)$score,
  weighted = coxph(Surv(stop, status) ~ g, d, weights = w, ties = "breslow", robust = TRUE)$rscore[1])

censored <- function(formula, dist) {
  m <- survreg(as.formula(formula), d, dist = dist, control = survreg.control(rel.tolerance = 1e-13))
  list(formula = formula, family = dist, coef = plain(coef(m)), scale = m$scale, loglik = m$loglik,
       se = plain(sqrt(diag(vcov(m))))[seq_along(coef(m))], working = plain(resid(m, "working"))[1:20],
       quantile = plain(predict(m, new, "quantile", p = 0.3)))
}
cases <- expand.grid(left = c('Surv(lo, hi, type = "interval2")', 'Surv(stop, status, type = "left")'),
                     dist = c("weibull", "lognormal", "loglogistic", "gaussian"), stringsAsFactors = FALSE)

results <- list(data = d, cox = fits, log_rank = log_rank,
  censored = with(cases, plain(Map(censored, paste(left, "~ x + g"), dist))),
  curves = plain(Map(curves, rep(c("Surv(stop, status)", "Surv(start, stop, status)"), 2), c(NA, NA, "w", "w"))))
jsonlite::write_json(results, "tests/reference/cox.json", digits = 10, auto_unbox = TRUE, na = "null", dataframe = "columns")
