# Sandwich errors, marginal effects and prediction intervals. From the project's root:
#   Rscript tests/reference/effects.R
suppressMessages({
  library(jsonlite); library(MASS); library(nnet); library(ordinal); library(sandwich)
  library(survival); library(splines); library(marginaleffects)
})
options(marginaleffects_numDeriv = list(method = "Richardson"), marginaleffects_safe = FALSE)
read <- function(name) read.csv(sprintf("data/%s.csv", name), stringsAsFactors = TRUE)
birthwt <- read("birthwt"); epil <- read("epil"); quine <- read("quine"); trees <- read("trees")
seatbelts <- read("seatbelts"); veteran <- read("veteran"); menarche <- read("menarche")
wine <- transform(read("wine"), rating = ordered(rating))
birthwt$race <- factor(birthwt$race, c("black", "other", "white"))

# glm's working weights lag one step behind its estimates, so each fit is restarted at its end.
exact <- function(formula, family, data) {
  start <- NULL
  for (round in 1:20) {
    m <- do.call(glm, list(formula, family, data, start = start)); start <- coef(m)
  }
  m
}
se <- function(v) unname(sqrt(diag(v)))
hc <- function(m) sapply(paste0("HC", 0:3), function(type) se(vcovHC(m, type)), simplify = FALSE)
table <- function(x) as.list(as.data.frame(x)[c("estimate", "std.error")])

logistic <- exact(low ~ poly(age, 2) + log(lwt) * smoke + race, binomial(), birthwt)
# The same model: marginaleffects gives wrong slopes through poly(), unlike differences of predict().
quadratic <- exact(low ~ age + I(age^2) + log(lwt) * smoke + race, binomial(), birthwt)
counts <- exact(y ~ lbase + trt + lage, poisson(), epil)
gamma <- exact(Volume ~ log(Girth) + Height, Gamma("log"), trees)
grouped <- exact(cbind(Menarche, Total - Menarche) ~ Age, binomial("probit"), menarche)
weighted <- lm(bwt ~ age + smoke, birthwt, weights = lwt)
belts <- exact(DriversKilled ~ law + PetrolPrice, poisson(), seatbelts)
negbin <- glm.nb(Days ~ Eth + Age, quine, control = glm.control(1e-13, 100))
weibull <- survreg(Surv(time, status) ~ karno + age, veteran)
ordinal <- clm(rating ~ temp + contact, data = wine, gradTol = 1e-10)
birthwt$visits <- ordered(pmin(birthwt$ftv, 2))
proportional <- polr(visits ~ age + race, birthwt, Hess = TRUE, control = list(reltol = 1e-15))
nominal <- multinom(race ~ age + smoke, birthwt, trace = FALSE, reltol = 1e-15, Hess = TRUE)
spline <- exact(y ~ ns(age, 3) + trt + factor(period) + offset(log(base)), poisson(), epil)
clustered <- function(m, by, type, ...) se(vcovCL(m, by, type = type, ...))

new <- data.frame(Girth = c(9, 14, 22), Height = c(65, 80, 90))
linear <- lm(Volume ~ Girth + Height, trees)
on_link <- predict(gamma, new, se.fit = TRUE)
reach <- qt(0.975, gamma$df.residual) * on_link$se.fit
shares <- predict(ordinal, data.frame(temp = "warm", contact = "no"), se.fit = TRUE, interval = TRUE)
median <- predict(weibull, data.frame(karno = 60, age = 50), "quantile", p = 0.5, se.fit = TRUE)

write_json(list(
  robust = list(
    logistic = hc(logistic), gamma = hc(gamma), grouped = hc(grouped), weighted = hc(weighted),
    negbin = hc(negbin),
    counts = list(
      subject = clustered(counts, ~subject, "HC0"), subject_HC1 = clustered(counts, ~subject, "HC1"),
      two_way = clustered(counts, ~ subject + period, "HC0"),
      two_way_HC1 = clustered(counts, ~ subject + period, "HC1")
    ),
    belts = list(
      lags = se(NeweyWest(belts, lag = 12, prewhite = FALSE)),
      lags_HC1 = se(NeweyWest(belts, lag = 3, prewhite = FALSE, adjust = TRUE))
    ),
    weibull = list(HC0 = se(sandwich(weibull))[1:3]),
    ordinal = list(judge = clustered(ordinal, wine$judge, "HC0"))
  ),
  effects = list(
    slopes = table(avg_slopes(quadratic, eps = 1e-3)),
    at = table(avg_slopes(quadratic, variables = "lwt", newdata = transform(birthwt, smoke = 1), eps = 1e-3)),
    robust = table(avg_slopes(quadratic, variables = "race", vcov = "HC3")),
    means = table(avg_predictions(quadratic, variables = "race")),
    ages = table(avg_predictions(quadratic, variables = list(age = c(20, 30)))),
    log_ratio = table(avg_comparisons(quadratic, variables = "smoke", comparison = "lnratioavg")),
    pairwise = table(avg_comparisons(quadratic, variables = list(race = "pairwise"))),
    spline = table(avg_slopes(spline, variables = c("age", "period", "trt"), eps = 1e-3)),
    proportional = table(avg_slopes(proportional, variables = "age", eps = 1e-3)),
    nominal = table(avg_slopes(nominal, variables = c("age", "smoke"), eps = 1e-3))
  ),
  intervals = list(
    confidence = unname(predict(linear, new, interval = "confidence")),
    prediction = unname(predict(linear, new, interval = "prediction", level = 0.9)),
    gamma = unname(exp(on_link$fit + cbind(0, -reach, reach))),
    ordinal = unname(sapply(shares[c("fit", "se.fit", "lwr", "upr")], c)),
    median = unname(unlist(median))
  )
), "tests/reference/effects.json", digits = 12, pretty = TRUE)
