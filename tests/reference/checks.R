# Records R's residuals, influence measures and tests of fit. Run from the project's root.
library(MASS)
library(survival)
read <- function(name) read.csv(file.path("data", paste0(name, ".csv")))
first <- function(x) unname(head(x, 8))

cases <- function(m) {
  list(
    residuals = sapply(c("deviance", "pearson", "response", "working"),
                       function(type) first(residuals(m, type)), simplify = FALSE),
    influence = list(hat = first(hatvalues(m)), cooks_d = first(cooks.distance(m)),
                     std_residual = first(rstandard(m)), student_residual = first(rstudent(m)),
                     dffits = first(dffits(m))),
    dfbetas = first(dfbetas(m))
  )
}
fit <- function(formula, family, data) glm(formula, family, data, control = list(epsilon = 1e-14))
birthwt <- read("birthwt")
trees <- read("trees")
veteran <- read("veteran")
low <- fit(low ~ age + lwt + race + smoke, binomial, birthwt)
breaks <- fit(breaks ~ wool + tension, poisson, read("warpbreaks"))
volume <- fit(Volume ~ log(Girth) + log(Height), Gamma("log"), trees)
girls <- fit(cbind(Menarche, Total - Menarche) ~ Age, binomial("probit"), read("menarche"))
weighted <- glm(Volume ~ Girth + Height, gaussian, trees, weights = 1 / Girth)
days <- glm.nb(Days ~ Eth + Age, read("quine"), control = glm.control(epsilon = 1e-13, maxit = 99))

deciles <- function(score) cut(score, quantile(score, 0:10 / 10), include.lowest = TRUE)
hosmer_lemeshow <- function(observed, expected, group) {
  sum((rowsum(observed, group) - rowsum(expected, group))^2 / rowsum(expected, group))
}
birthwt$size <- cut(birthwt$bwt, c(0, 2500, 3000, 3500, Inf), ordered_result = TRUE)
size <- ordinal::clm(size ~ age + lwt + smoke, data = birthwt)
birthwt$score <- drop(as.matrix(birthwt[c("age", "lwt", "smoke")]) %*% size$beta)
birthwt$group <- deciles(birthwt$score)
shifted <- update(size, . ~ . + group)
chances <- predict(size, birthwt[c("age", "lwt", "smoke")])$fit
weibull <- survreg(Surv(time, status) ~ karno + celltype, veteran)
pseudo <- function(m, null, n) {
  gain <- as.numeric(logLik(m) - logLik(null))
  list(mcfadden = gain / -as.numeric(logLik(null)),
       nagelkerke = (1 - exp(-2 * gain / n)) / (1 - exp(2 * as.numeric(logLik(null)) / n)))
}

jsonlite::write_json(list(
  cases = list(low = cases(low), breaks = cases(breaks), volume = cases(volume),
               girls = cases(girls), weighted = cases(weighted)),
  days = list(hat = first(hatvalues(days)), cooks_d = first(cooks.distance(days))),
  quantile = first(statmod::qresiduals(volume, summary(volume)$dispersion)),
  vif = list(low = unname(car::vif(low)),
             size = unname(car::vif(polr(size ~ age + lwt + race, birthwt, Hess = TRUE)))),
  glance = list(
    low = c(pseudo(low, fit(low ~ 1, binomial, birthwt), 189),
            concordance = concordance(low)$concordance),
    size = c(pseudo(size, update(size, . ~ 1), 189),
             concordance = concordance(as.integer(size) ~ score, birthwt)$concordance),
    days = pseudo(days, glm.nb(Days ~ 1, read("quine")), 146),
    weibull = list(concordance = concordance(weibull)$concordance)
  ),
  hosmer_lemeshow = list(
    low = hosmer_lemeshow(cbind(low$y, 1 - low$y), cbind(fitted(low), 1 - fitted(low)),
                          deciles(fitted(low))),
    size = hosmer_lemeshow(model.matrix(~ size - 1, birthwt), chances, birthwt$group)
  ),
  lipsitz = 2 * (shifted$logLik - size$logLik),
  patterns = anova(breaks, fit(breaks ~ wool * tension, poisson, read("warpbreaks")))$Deviance[2]
), "tests/reference/checks.json", digits = 10, auto_unbox = TRUE)
