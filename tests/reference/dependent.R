# Conditional logistic regression and GEE. Run from the project's root.
library(survival)
library(geepack)
read <- function(name) read.csv(file.path("data", paste0(name, ".csv")))
errors <- function(v) unname(sqrt(diag(v)))

infert <- read("infert")
conditional <- function(formula, data = infert) {
  m <- clogit(as.formula(formula), data, eps = 1e-12, toler.chol = 1e-13, iter.max = 100)
  list(formula = formula, coef = unname(coef(m)), se = errors(vcov(m)), loglik = m$loglik)
}
one <- clogit(case ~ spontaneous + induced + strata(stratum), infert, method = "breslow",
              cluster = stratum)
matched <- list(
  fits = list(
    conditional("case ~ spontaneous + induced + strata(stratum)"),
    conditional("case ~ factor(spontaneous) + induced + strata(pooled.stratum)"),
    conditional("case ~ spontaneous * induced + age + strata(education)"),
    conditional("case ~ spontaneous + offset(induced / 2) + strata(education, parity)")
  ),
  expected = unname(predict(one, type = "expected")),
  robust_se = errors(vcov(one))
)

# Unbalanced, with gaps in time, and with weights and an offset.
epil <- read("epil")
epil$w <- 1 + seq_len(nrow(epil)) %% 3
gappy <- epil[seq_len(nrow(epil)) %% 7 != 0, ]
ohio <- read("ohio")
ohio$period <- ohio$age + 3
ohio$subject <- ohio$id
control <- geese.control(epsilon = 1e-12, maxit = 200)
gee <- function(data, formula, family, structure, weighted = FALSE, link = NULL) {
  d <- get(data)
  arguments <- list(as.formula(formula), do.call(family, as.list(link)), d, id = d$subject,
                    corstr = structure, control = control)
  if (structure == "ar1") arguments$waves <- d$period
  if (structure == "unstructured") {
    # Each pair of times is named outright, because geepack's own coding assumes no gaps.
    pairs <- do.call(c, lapply(split(d$period, d$subject), function(t)
      if (length(t) > 1) combn(t, 2, paste, collapse = ":")))
    arguments$zcor <- model.matrix(~ 0 + factor(pairs))
    arguments$corstr <- "userdefined"
  }
  if (weighted) arguments$weights <- d$w
  m <- do.call(geeglm, arguments)
  plain <- !weighted && family != "Gamma"
  list(data = data, formula = formula, family = tolower(family), link = m$family$link,
       structure = structure, weighted = weighted, coef = unname(coef(m)),
       se = errors(m$geese$vbeta), alpha = I(unname(m$geese$alpha)),
       dispersion = if (!weighted) unname(m$geese$gamma), qic = if (plain) QIC(m)[["QIC"]])
}
fits <- list()
for (structure in c("independence", "exchangeable", "ar1", "unstructured")) {
  fits <- c(fits, list(
    gee("ohio", "resp ~ age + smoke", "binomial", structure),
    gee("gappy", "y ~ trt + lage + offset(lbase)", "poisson", structure),
    gee("gappy", "log(y + 1) ~ trt + lbase + period", "gaussian", structure, TRUE),
    gee("gappy", "I(y + 1) ~ trt + lbase", "Gamma", structure, link = "log")
  ))
}
fits <- c(fits, list(gee("ohio", "resp ~ age * smoke", "binomial", "ar1", link = "probit")))
terms <- anova(geeglm(y ~ trt + lbase + factor(period), poisson, epil, id = subject,
                      corstr = "exchangeable", control = control))

jsonlite::write_json(list(matched = matched, gee = fits, gee_anova = terms$X2),
                     "tests/reference/dependent.json", digits = 12, auto_unbox = TRUE, null = "null")
