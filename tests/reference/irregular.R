# Firth's method and absorbed factors. Run from the project's root. Needs brglm2, nnet and sandwich.
library(brglm2)
read <- function(name) read.csv(file.path("data", paste0(name, ".csv")))
recorded <- function(m, covariance = vcov(m), keep = TRUE) {
  list(coef = I(unname(coef(m)[keep])), se = I(unname(sqrt(diag(covariance))[keep])))
}
penalised <- function(formula, family, data) {
  recorded(glm(formula, family, data, method = brglmFit, type = "MPL_Jeffreys",
               epsilon = 1e-12, maxit = 1000))
}

endometrial <- read("endometrial")
birthwt <- transform(read("birthwt"), race = factor(race, c("white", "black", "other")))
races <- brmultinom(race ~ lwt + smoke, birthwt, type = "AS_mean", epsilon = 1e-12, maxit = 1000)
by_column <- c(matrix(1:6, 2, byrow = TRUE))

epil <- read("epil")
epil <- epil[ave(epil$y, epil$subject) > 0, ]
dummies <- function(family, response) {
  formula <- reformulate(c("I(period * base)", "factor(subject)", "factor(period)"), response)
  m <- glm(formula, family, epil, control = glm.control(1e-14, 200))
  clustered <- sandwich::vcovCL(m, epil$subject, type = "HC0")
  c(recorded(m, keep = 2), clustered = sqrt(clustered[2, 2]), deviance = deviance(m),
    df = m$df.residual)
}

values <- list(
  probit = penalised(HG ~ NV + PI + EH, binomial("probit"), endometrial),
  cloglog = penalised(HG ~ NV + PI + EH, binomial("cloglog"), endometrial),
  poisson = penalised(ptl ~ lwt + ht + ui, poisson(), birthwt),
  multinomial = list(coef = c(coef(races)), se = unname(sqrt(diag(vcov(races))))[by_column]),
  absorbed_poisson = dummies(poisson(), "y"),
  absorbed_gamma = dummies(Gamma("log"), "I(y + 1)")
)
writeLines(jsonlite::toJSON(values, auto_unbox = TRUE, digits = 12), "tests/reference/irregular.json")
