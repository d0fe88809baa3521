# Survival, negative binomial and Tweedie models, and person-time. Run from the project's root.
library(survival)
library(MASS)
read <- function(name) read.csv(file.path("data", paste0(name, ".csv")))
errors <- function(m) unname(sqrt(diag(vcov(m))))

veteran <- read("veteran")
veteran$w <- 1 + seq_len(nrow(veteran)) %% 3
first <- veteran[c(1, 20, 50), ]
survival <- function(dist) {
  control <- survreg.control(rel.tolerance = 1e-13, maxiter = 100)
  m <- survreg(Surv(time, status) ~ karno + celltype, veteran, dist = dist, control = control)
  weighted <- survreg(Surv(time, status) ~ karno + offset(log(age)), veteran, weights = w,
                      dist = dist, control = control)
  small <- survreg(Surv(time, status) ~ karno, veteran, dist = dist, control = control)
  quantiles <- predict(m, first, type = "quantile", p = c(0.1, 0.5, 0.9), se.fit = TRUE)
  free <- dist != "exponential"
  estimates <- c(coef(m), if (free) log(m$scale))
  delta <- function(f) {
    slope <- sapply(seq_along(estimates), function(j) {
      h <- 1e-6 * (seq_along(estimates) == j)
      (f(estimates + h) - f(estimates - h)) / 2e-6
    })
    list(estimate = unname(f(estimates)), se = unname(sqrt(diag(slope %*% vcov(m) %*% t(slope)))))
  }
  spread <- function(b) if (free) exp(b[6]) else 1
  x <- model.matrix(m)[c(1, 20, 50), ]
  list(
    coef = unname(coef(m)), se = errors(m)[1:5], scale = m$scale, loglik = m$loglik,
    scale_se = if (free) m$scale * errors(m)[6], aic = AIC(m), df = m$df.residual,
    lrt = 2 * (m$loglik[2] - small$loglik[2]),
    quantiles = c(t(quantiles$fit)), quantile_se = c(t(quantiles$se.fit)),
    curve = delta(function(b) 1 - psurvreg(100, drop(x %*% b[1:5]), spread(b), dist)),
    log_hazard = delta(function(b) -b[2:5] / spread(b)),
    residuals = sapply(c("response", "deviance", "working"), simplify = FALSE,
                       function(type) unname(residuals(m, type)[1:25])),
    weighted = list(coef = unname(coef(weighted)), se = errors(weighted)[1:2],
                    loglik = weighted$loglik[2])
  )
}

quine <- read("quine")
quine$w <- 1 + seq_len(nrow(quine)) %% 3
control <- glm.control(epsilon = 1e-12, maxit = 500)
counts <- function(formula, link = "log", weighted = FALSE, data = quine) {
  m <- do.call(glm.nb, c(list(as.formula(formula), data, link = as.name(link), control = control),
                         if (weighted) list(weights = data$w)))
  # glm.nb takes its error one rough Newton step short of the maximum.
  theta <- theta.ml(m$y, fitted(m), weights = m$prior.weights, limit = 50, eps = 1e-11)
  list(formula = formula, link = link, weighted = weighted, coef = unname(coef(m)), se = errors(m),
       theta = m$theta, theta_se = attr(theta, "SE"),
       loglik = c(logLik(m)), deviance = deviance(m),
       null_deviance = m$null.deviance, pearson = unname(residuals(m, "pearson")[1:5]))
}
described <- function(m, dispersion = NULL) {
  s <- summary(m, dispersion = dispersion)
  list(coef = unname(coef(m)), se = unname(s$coefficients[, 2]), deviance = deviance(m),
       dispersion = s$dispersion, aic = m$aic)
}
tweedie <- function(power, link) c(power = power, link = link, described(glm(
  as.formula(if (power < 2) "Days ~ Eth + Age" else "I(Days + 1) ~ Eth + Age"),
  statmod::tweedie(power, c(log = 0, sqrt = 0.5)[[link]]), quine, control = control)))

split <- survSplit(Surv(time, status) ~ karno, veteran, cut = c(30, 90, 180), episode = "k")
piecewise <- glm(status ~ factor(k) + karno + offset(log(time - tstart)), poisson, split,
                 control = control)

jsonlite::write_json(list(
  survival = sapply(c("exponential", "weibull", "lognormal", "loglogistic"), survival,
                    simplify = FALSE),
  counts = list(counts("Days ~ Eth + Age"), counts("Days ~ Eth + Age", "sqrt"),
                counts("Days ~ Eth + Sex", "identity"), counts("Days ~ Eth * Lrn", weighted = TRUE),
                counts("I(1000 * Days + 500) ~ Eth + Age")),
  fixed = described(glm(Days ~ Eth + Age, negative.binomial(2), quine, control = control), 1),
  poisson_loglik = c(logLik(glm(Days ~ Eth + Age, poisson, quine))),
  tweedie = list(tweedie(1.5, "log"), tweedie(1.2, "sqrt"), tweedie(2.5, "log")),
  split = list(start = split$tstart, stop = split$time, status = split$status, interval = split$k,
               coef = unname(coef(piecewise)))
), "tests/reference/survival.json", digits = 12, auto_unbox = TRUE, null = "null")
