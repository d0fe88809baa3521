# Two-part, truncated, beta and beta-binomial models, formulas for a dispersion, and structured
# thresholds. Run from the project's root.
library(glmmTMB)
library(ordinal)
read <- function(name) read.csv(file.path("data", paste0(name, ".csv")))
quine <- transform(read("quine"),
  Weeks = Days %/% 5, Share = (Days + 1) / 100, Part = Days / 100, Missed = pmin(Days %/% 5, 8),
  Rate = 1 + (Lrn == "SL"))
rows <- quine[c(1, 60, 120), ]

fitted <- function(response, family, zero = ~0, spread = ~1, data = quine, terms = "Eth + Sex") {
  m <- glmmTMB(as.formula(paste(response, "~", terms)), data, family, zero, spread,
               control = glmmTMBControl(optCtrl = list(rel.tol = 1e-13, iter.max = 1000)))
  predicted <- function(type) predict(m, rows, type = type, se.fit = TRUE)
  list(estimates = unname(m$fit$par), se = unname(sqrt(diag(m$sdr$cov.fixed))),
       loglik = -m$fit$objective, response = predicted("response"),
       conditional = predicted("conditional"), zero = predicted("zprob"))
}
trials <- "cbind(Missed, 8 - Missed)"
models <- list(
  inflated_poisson = fitted("Weeks", poisson, ~Eth, terms = "Eth + Sex + offset(log(Rate))"),
  inflated_negative_binomial = fitted("Days", nbinom2, ~1),
  inflated_binomial = fitted(trials, binomial, ~Eth),
  inflated_beta_binomial = fitted(trials, betabinomial, ~1),
  hurdle_poisson = fitted("Weeks", truncated_poisson, ~Eth),
  hurdle_negative_binomial = fitted("Days", truncated_nbinom2, ~Eth, ~Sex),
  hurdle_gamma = fitted("Days", ziGamma("log"), ~Eth),
  hurdle_beta = fitted("Part", beta_family, ~Eth),
  truncated = fitted("Days", truncated_nbinom2, data = subset(quine, Days > 0)),
  beta = fitted("Share", beta_family("probit"), spread = ~Eth),
  beta_binomial = fitted(trials, betabinomial, spread = ~Eth),
  theta = fitted("Days", nbinom2, spread = ~Eth),
  scale = fitted("Days", gaussian, spread = ~Eth)
)

inflated <- pscl::zeroinfl(Weeks ~ Eth + Sex | Eth, quine, reltol = 1e-14)
pscl <- list(probability = unname(predict(inflated, rows, type = "prob")[, 1:3]),
             pearson = unname(residuals(inflated, "pearson")),
             sandwich = unname(sqrt(diag(sandwich::sandwich(inflated)))))
expected <- betareg::betareg(Share ~ Eth + Sex | Eth, quine)

wine <- transform(read("wine"), rating = ordered(rating))
thresholds <- sapply(c("equidistant", "symmetric"), simplify = FALSE, function(kind) {
  m <- clm(rating ~ temp + contact, data = wine, threshold = kind)
  nominal <- clm(rating ~ temp, nominal = ~contact, data = wine, threshold = kind)
  list(coef = unname(c(m$Theta, m$beta)), se = unname(tail(sqrt(diag(vcov(m))), 2)), aic = AIC(m),
       limits = unname(confint(m)), null = as.numeric(logLik(update(m, . ~ 1))),
       nominal = unname(unlist(anova(m, nominal)[2, c("LR.stat", "df")])))
})

# survreg gives each stratum a scale of its own.
library(survival)
survival <- sapply(c("weibull", "lognormal", "loglogistic", "gaussian"), simplify = FALSE, function(d) {
  m <- survreg(Surv(time, status) ~ karno + strata(trt), read("veteran"), dist = d,
               control = survreg.control(rel.tolerance = 1e-13))
  list(coef = unname(c(coef(m), log(m$scale[1]), diff(log(m$scale)))),
       se = unname(sqrt(diag(vcov(m))))[1:3], loglik = m$loglik[2])
})

jsonlite::write_json(
  list(models = models, pscl = pscl, betareg = unname(sqrt(diag(vcov(expected)))),
       thresholds = thresholds, survival = survival),
  "tests/reference/parts.json", digits = 10, auto_unbox = TRUE)
