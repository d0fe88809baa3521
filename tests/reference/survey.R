# Run from tests/reference. Designs laid over the birthwt data, fitted by the survey package.
library(survey)
d <- read.csv("../../data/birthwt.csv")
row <- seq_len(nrow(d)) - 1
d <- transform(d, region = row %% 3, clinic = row %% 7, pw = 10 + 3.7 * (row %% 5) + 20 * (1 - low))
d$size <- 9 + 4 * d$region
d$people <- 200 + 50 * d$region
designs <- list(
  weights = svydesign(~1, weights = ~pw, data = d),
  strata = svydesign(~1, strata = ~region, fpc = ~people, data = d),
  clusters = svydesign(~clinic, weights = ~pw, data = d),
  everything = svydesign(~clinic, strata = ~region, weights = ~pw, fpc = ~size, data = d, nest = TRUE)
)
tight <- list(epsilon = 1e-14, maxit = 100)
record <- function(design) {
  fit <- function(f, family, s = design) svyglm(f, s, family = family, control = tight)
  fits <- list(
    gaussian = fit(bwt ~ age + smoke, gaussian()),
    binomial = fit(low ~ age + smoke, quasibinomial()),
    poisson = fit(ftv ~ age + smoke, quasipoisson()),
    domain = fit(low ~ age + smoke, quasibinomial(), subset(design, age < 24 & clinic != 2))
  )
  means <- svyby(~bwt, ~smoke, design, svymean)
  c(lapply(fits, function(m) list(coef = unname(coef(m)), se = unname(SE(m)), df = degf(m$survey.design))),
    list(means = list(estimate = means$bwt, se = means$se)))
}
jsonlite::write_json(lapply(designs, record), "survey.json", digits = 11, auto_unbox = TRUE)
