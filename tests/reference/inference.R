# R's intervals and tests. From the project's root: Rscript tests/reference/inference.R
# It needs MASS, car, nnet, ordinal, survival, logistf and jsonlite.
suppressMessages({library(MASS); library(nnet); library(ordinal); library(survival)})
data <- function(name) read.csv(file.path("data", paste0(name, ".csv")), stringsAsFactors = TRUE)
tight <- glm.control(epsilon = 1e-14, maxit = 100)
column <- function(table, name) as.numeric(na.omit(table[[name]]))
summed <- function(code) {
  old <- options(contrasts = c("contr.sum", "contr.poly")); on.exit(options(old)); code
}
out <- list()

# Every table of tests for a glm. Type 3 is from a second fit, under sum contrasts
# and with lwt, the one plain number in an interaction, centred.
glm_tables <- function(formula, family, d) {
  m <- do.call(glm, list(formula, family, d, control = tight))
  if (!is.null(d$lwt)) d$lwt <- d$lwt - mean(d$lwt)
  s <- summed(do.call(glm, list(formula, family, d, control = tight)))
  result <- list(
    `1 lrt` = column(anova(m, test = "LRT"), "Pr(>Chi)"),
    `1 score` = column(anova(m, test = "Rao"), "Pr(>Chi)"),
    `2 lrt` = column(car::Anova(m, 2, test.statistic = "LR"), "Pr(>Chisq)"),
    `3 lrt` = column(car::Anova(s, 3, test.statistic = "LR"), "Pr(>Chisq)"))
  if (m$family$family %in% c("binomial", "poisson")) c(result, list(
    `2 wald` = column(car::Anova(m, 2, test.statistic = "Wald"), "Pr(>Chisq)"),
    `3 wald` = column(car::Anova(s, 3, test.statistic = "Wald"), "Pr(>Chisq)")[-1],
    `drop1 lrt` = column(drop1(m, test = "LRT"), "Pr(>Chi)"),
    `drop1 score` = column(drop1(m, test = "Rao"), "Pr(>Chi)")))
  else c(result, list(
    `1 f` = column(anova(m, test = "F"), "Pr(>F)"),
    `2 f` = column(car::Anova(m, 2, test.statistic = "F"), "Pr(>F)"),
    `3 f` = column(car::Anova(s, 3, test.statistic = "F"), "Pr(>F)")))
}
birthwt <- data("birthwt"); quine <- data("quine"); insurance <- data("insurance")
wine <- transform(data("wine"), rating = ordered(rating)); veteran <- data("veteran")
housing <- data("housing"); endometrial <- data("endometrial")
out$tables <- list(
  logistic = glm_tables(low ~ race * factor(smoke) + lwt * race, binomial, birthwt),
  rates = glm_tables(Claims ~ factor(District) * Group + Age + offset(log(Holders)), poisson, insurance),
  quasi = glm_tables(Days ~ Eth * Sex * Age, quasipoisson, quine),
  nested = glm_tables(Days ~ Age / Sex + Eth * Age, quasipoisson, quine),
  gamma = glm_tables(bwt ~ race * factor(smoke) * lwt, Gamma("log"), birthwt),
  linear = glm_tables(bwt ~ race * factor(smoke) + poly(age, 2) * race, gaussian, birthwt))
m <- glm(Days ~ Age * Lrn + Sex, poisson, quine, control = tight)
out$tables$aliased <- list(
  `1 lrt` = column(anova(m, test = "LRT"), "Pr(>Chi)"),
  `1 score` = column(anova(m, test = "Rao"), "Pr(>Chi)"),
  `2 lrt` = column(car::Anova(m, 2), "Pr(>Chisq)"),
  `drop1 lrt` = column(drop1(m, test = "LRT"), "Pr(>Chi)"))

m <- clm(rating ~ temp * contact, data = wine)
out$tables$cumulative <- list(
  `drop1 lrt` = column(drop1(m, test = "Chisq"), "Pr(>Chi)"),
  `3 wald` = column(anova(m, type = 3), "Pr(>Chisq)"))
fit <- function() multinom(Sat ~ Infl * Type + Cont, housing, weights = Freq, trace = FALSE,
                           reltol = 1e-15, maxit = 2000)
out$tables$multinomial <- list(
  `2 lrt` = column(car::Anova(fit(), 2), "Pr(>Chisq)"),
  `3 lrt` = summed(column(car::Anova(fit(), 3), "Pr(>Chisq)")))
m <- survreg(Surv(time, status) ~ celltype * factor(trt) + age, veteran)
s <- summed(survreg(Surv(time, status) ~ celltype * factor(trt) + age, veteran))
out$tables$weibull <- list(
  `1 lrt` = column(anova(m), "Pr(>Chi)"),
  `drop1 lrt` = column(drop1(m, test = "Chisq"), "Pr(>Chi)"),
  `3 wald` = summed(column(car::Anova(s, 3, test.statistic = "Wald"), "Pr(>Chisq)")[2:5]))

# Likelihood ratios between fits.
ratio <- function(small, large) 2 * as.numeric(logLik(large) - logLik(small))
po <- clm(rating ~ temp + contact, data = wine)
nb <- function(formula) glm.nb(formula, quine, control = glm.control(1e-12, 100))
out$ratios <- list(
  separated = ratio(po, suppressWarnings(clm(rating ~ contact, nominal = ~temp, data = wine))),
  scale = ratio(po, clm(rating ~ temp + contact, scale = ~temp, data = wine)),
  negative_binomial = ratio(nb(Days ~ Eth), nb(Days ~ Eth + Age)),
  poisson = ratio(glm(Days ~ Eth, poisson, quine), nb(Days ~ Eth)),
  exponential = ratio(survreg(Surv(time, status) ~ karno, veteran, dist = "exponential"),
                      survreg(Surv(time, status) ~ karno, veteran)))

firth <- logistf::logistf(HG ~ NV + PI + EH, endometrial,
  control = logistf::logistf.control(xconv = 1e-10, gconv = 1e-10, lconv = 1e-10, maxit = 500),
  plcontrol = logistf::logistpl.control(xconv = 1e-10, lconv = 1e-10, maxit = 500))
out$tables$firth <- list(`drop1 lrt` = unname(firth$prob[-1]))
out$limits <- list(
  firth = unname(cbind(firth$ci.lower, firth$ci.upper)),
  linear = unname(confint(lm(bwt ~ race + lwt, birthwt))),
  logistic = unname(confint(profile(glm(low ~ race + lwt, binomial, birthwt), del = 0.02, maxsteps = 500))),
  cumulative = unname(confint(profile(po, nsteps = 100, max.steps = 300))))

m <- glm(low ~ poly(age, 2) + race * lwt, binomial, birthwt, control = tight)
out$hypothesis <- car::linearHypothesis(m, rbind(c(0, 1, -2, 0, 0, 0, 0, 0), c(0, 0, 0, 0, 0, 0, 1, -1)), c(1, 0))$Chisq[2]
out$estimate <- as.numeric(car::deltaMethod(m, "exp(b0 + 100 * b5) / sqrt(b1^2)", parameterNames = paste0("b", 0:7))[1:2])
jsonlite::write_json(out, "tests/reference/inference.json", digits = NA, auto_unbox = TRUE, pretty = TRUE)
