# Writes parallel.json: tests of parallel slopes in the housing data. Run from this folder.
library(jsonlite)
library(ordinal)
library(VGAM)
in_order <- function(x) factor(x, unique(x))
d <- transform(read.csv("../../data/housing.csv"), Sat = ordered(in_order(Sat)),
               Infl = in_order(Infl), Type = in_order(Type), Cont = in_order(Cont))
terms <- c("Infl", "Type", "Cont")
groups <- c(list(Omnibus = terms), as.list(setNames(terms, terms)))

tests <- function(make) {
  fit <- function(parallel) suppressWarnings(
    vglm(Sat ~ Infl + Type + Cont, make(parallel), d, weights = Freq, epsilon = 1e-14, maxit = 200))
  shared <- fit(TRUE)
  lapply(groups, function(freed) {
    m <- fit(as.formula(paste("FALSE ~", paste(freed, collapse = "+"))))
    at <- function(cut) grep(paste0("^[^(].*:", cut), names(coef(m)))
    contrasts <- diag(length(coef(m)))[at(1), , drop = FALSE] - diag(length(coef(m)))[at(2), ]
    gaps <- contrasts %*% coef(m)
    list(df = length(gaps), lrt = deviance(shared) - deviance(m),
         wald = drop(t(gaps) %*% solve(contrasts %*% vcov(m) %*% t(contrasts), gaps)),
         max_change = max(abs(fitted(m) - fitted(shared))),
         slopes = -c(rbind(coef(m)[at(1)], coef(m)[at(2)])),
         errors = c(rbind(sqrt(diag(vcov(m)))[at(1)], sqrt(diag(vcov(m)))[at(2)])))
  })
}
nominal <- function(...) {
  m <- clm(data = d, weights = Freq, ...)
  sapply(groups[-1], function(term) 2 * (clm(
    data = d, weights = Freq, nominal = reformulate(term), ...)$logLik - m$logLik))
}
d$score <- as.numeric(d$Infl)
by_term <- function(formula, data) {
  test <- nominal_test(do.call(clm, list(formula, data = data, weights = data$Freq)))
  list(lrt = test$LRT[-1], df = test$Df[-1])
}
brant <- function(formula, data) {
  test <- car::poTest(do.call(MASS::polr, list(formula, data)))
  list(omnibus = test$chisq, by_coefficient = test$chisq.p, slopes = unname(test$b[, -1]))
}
births <- read.csv("../../data/birthwt.csv")
write_json(list(
  families = list(
    cumulative = tests(function(p) cumulative(parallel = p)),
    adjacent_category = tests(function(p) acat(reverse = TRUE, parallel = p)),
    continuation_ratio = tests(function(p) sratio(parallel = p))),
  scale = nominal(Sat ~ Infl + Type + Cont, scale = ~Cont),
  offset = nominal(Sat ~ Infl + Type + Cont + offset((Infl == "High") * (Cont == "Low")),
                   link = "probit"),
  interactions = list(
    factors = by_term(Sat ~ Infl * Type, d), mixed = by_term(Sat ~ score * Type, d)),
  brant = brant(cut(bwt, c(0, 2500, 3000, 3500, 6000)) ~ lwt + smoke + age, births)
), "parallel.json", auto_unbox = TRUE, digits = I(10))
