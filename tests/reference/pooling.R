# Writes pooling.json. Run in tests/reference/. Needs mice, mitml, ordinal, sandwich and survival.
library(splines)
air <- read.csv("../../data/airquality.csv")[c("Ozone", "Solar.R", "Wind", "Temp", "Month")]
copies <- mice::complete(mice::mice(air, 6, printFlag = FALSE, seed = 1), "all")
filled <- lapply(copies, function(d) lapply(c(Ozone = "Ozone", Solar.R = "Solar.R"),
                                            function(v) d[[v]][is.na(air[[v]])]))
copies <- lapply(copies, transform, band = cut(Ozone, c(0, 20, 50, 200), ordered_result = TRUE))

rubin <- function(fits, df = Inf, variance = vcov) {
  q <- sapply(fits, coef); u <- sapply(fits, function(f) diag(variance(f))[names(coef(f))])
  each <- lapply(seq_len(nrow(q)), function(k) mice::pool.scalar(q[k, ], u[k, ], df + 1, 1))
  part <- function(name) sapply(each, `[[`, name)
  list(estimate = part("qbar"), std_error = sqrt(part("t")), df = part("df"), fmi = part("fmi"))
}
d1 <- function(fits, contrast, df = NULL) {
  q <- sapply(fits, function(f) contrast %*% coef(f))
  u <- simplify2array(lapply(fits, function(f) contrast %*% vcov(f) %*% t(contrast)))
  test <- mitml:::.D1(q, u, df)
  c(test$k, test$v, test$F, pf(test$F, test$k, test$v, lower.tail = FALSE))
}
each <- function(f) lapply(copies, f)

linear <- each(function(d) lm(Ozone ~ Solar.R + Wind + factor(Month), d))
smaller <- each(function(d) lm(Ozone ~ Solar.R + Wind, d))
logistic <- each(function(d) glm(Ozone > 40 ~ Solar.R + Wind + Temp, binomial, d, epsilon = 1e-14))
basis <- ns(copies[[1]]$Solar.R, 3)
ordinal <- each(function(d) ordinal::clm(band ~ Solar.R + Wind, data = d))
freed <- each(function(d) ordinal::clm(band ~ 1, nominal = ~ Solar.R + Wind, data = d))
risks <- sapply(seq_along(copies), function(k) {
  fit <- logistic[[k]]; x <- model.matrix(fit); x[, "Temp"] <- 80
  p <- plogis(drop(x %*% coef(fit))); gradient <- colMeans(x * p * (1 - p))
  c(mean(p), gradient %*% vcov(fit) %*% gradient)
})
risk <- mice::pool.scalar(risks[1, ], risks[2, ])

jsonlite::write_json(list(
  filled = unname(filled),
  linear = rubin(linear, 146),
  mice = summary(mice::pool(linear))[c("estimate", "std.error", "df", "p.value")],
  month = unname(drop(mice::D1(mice::as.mira(linear), mice::as.mira(smaller))$result))[c(2, 3, 1, 4)],
  logistic = rubin(logistic),
  joint = d1(logistic, diag(4)[2:3, ]),
  few_copies = d1(logistic[1:3], diag(4)[2:3, ]),
  robust = rubin(logistic, variance = sandwich::sandwich),
  spline = rubin(each(function(d) lm(Ozone ~ predict(basis, Solar.R) + Wind, d)), 148),
  ordinal = rubin(ordinal),
  parallel = d1(freed, rbind(c(0, 0, 1, -1, 0, 0), c(0, 0, 0, 0, 1, -1))),
  weibull = rubin(each(function(d) survival::survreg(survival::Surv(Ozone) ~ Solar.R + Wind, d))),
  risk = c(risk$qbar, sqrt(risk$t), risk$fmi, risk$df)
), "pooling.json", digits = I(12), dataframe = "columns")
