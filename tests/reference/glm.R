# Writes glm.json: R's generalized linear models. Run from this folder.
library(jsonlite)
read <- function(name) read.csv(file.path("../../data", paste0(name, ".csv")))
in_order <- function(x) factor(x, unique(x))
sets <- list(
  trees = read("trees"), menarche = read("menarche"), airquality = read("airquality"),
  warpbreaks = transform(read("warpbreaks"), tension = in_order(tension)),
  birthwt = transform(read("birthwt"), race = factor(race, c("white", "black", "other"))),
  insurance = transform(read("insurance"), District = factor(District), Age = in_order(Age)))
loglog <- structure(class = "link-glm", list(
  name = "loglog", linkfun = function(mu) -log(-log(mu)), linkinv = function(eta) exp(-exp(-eta)),
  mu.eta = function(eta) exp(-eta - exp(-eta)), valideta = function(eta) TRUE))
constructors <- list(
  gaussian = gaussian, binomial = binomial, poisson = poisson, gamma = Gamma,
  inverse_gaussian = inverse.gaussian, quasibinomial = quasibinomial, quasipoisson = quasipoisson)

cases <- list()
record <- function(id, data, formula, family, link, ..., start = NULL, epsilon = 1e-15) {
  arguments <- list(...)
  d <- sets[[data]]
  chosen <- constructors[[family]](if (link == "loglog") loglog else make.link(link))
  fit <- function(start) do.call(glm, c(
    list(as.formula(formula), chosen, d, start = start, epsilon = epsilon, maxit = 500),
    lapply(arguments, str2lang)))
  # glm's errors use the weights of the step before the last, so it is run twice.
  first <- coef(suppressWarnings(fit(start)))
  m <- suppressWarnings(fit(replace(first, is.na(first), 0)))
  predicted <- function(type)
    suppressWarnings(predict(m, d[c(1, 8, 20), ], type = type, se.fit = TRUE))[1:2]
  cases[[id]] <<- list(
    data = data, formula = formula, family = family, link = link, arguments = arguments,
    names = I(names(coef(m))), coef = I(coef(m)), se = I(sqrt(diag(vcov(m)))),
    p_value = I(coef(summary(m))[, 4]), deviance = deviance(m), null_deviance = m$null.deviance,
    df_residual = df.residual(m), nobs = nobs(m), dispersion = summary(m)$dispersion,
    aic = AIC(m), bic = BIC(m), loglik = c(logLik(m)),
    link_scale = predicted("link"), response_scale = predicted("response"))
}
each_link <- function(data, formula, family, links, ...)
  for (link in links) record(paste(family, link), data, formula, family, link, ...)

each_link("trees", "Volume ~ Girth + Height", "gaussian", c("identity", "log", "inverse", "sqrt"))
each_link("trees", "Volume ~ Girth + Height", "gamma", c("identity", "log", "inverse", "sqrt"))
each_link("warpbreaks", "breaks ~ wool + tension", "inverse_gaussian",
          c("1/mu^2", "identity", "log", "inverse"))
for (family in c("poisson", "quasipoisson"))
  each_link("warpbreaks", "breaks ~ wool + tension", family, c("log", "identity", "sqrt"))
for (family in c("binomial", "quasibinomial")) {
  each_link("birthwt", "low ~ lwt + race + smoke", family,
            c("logit", "probit", "cloglog", "loglog", "cauchit"))
  each_link("birthwt", "low ~ race + smoke", family, "log", start = c(-1.5, 0, 0, 0))
  each_link("birthwt", "low ~ race + smoke", family, "identity", start = c(0.3, 0, 0, 0))
}
claims <- "Claims ~ District + Age"
record("counts", "menarche", "cbind(Menarche, Total - Menarche) ~ Age", "binomial", "probit")
record("proportions", "menarche", "Menarche/Total ~ Age", "binomial", "logit", weights = "Total")
record("weighted counts", "menarche", "cbind(Menarche, Total - Menarche) ~ Age", "binomial",
       "logit", weights = "1 + (Age > 13)")
record("weighted gaussian", "trees", "Volume ~ Girth", "gaussian", "identity", weights = "1/Height")
record("weighted poisson", "warpbreaks", "breaks ~ tension", "poisson", "log",
       weights = "1 + (wool == 'B')")
record("offset term", "insurance", paste(claims, "+ offset(log(Holders))"), "poisson", "log")
record("offset argument", "insurance", claims, "quasipoisson", "log", offset = "log(Holders)")
record("binary offset", "birthwt", "low ~ smoke + offset(-lwt/100)", "binomial", "cloglog")
record("subset", "birthwt", "low ~ lwt + smoke", "binomial", "logit", subset = "age > 20")
record("missing values", "airquality", "Ozone ~ Solar.R + Wind", "gamma", "log")
record("interaction", "warpbreaks", "breaks ~ wool * tension", "poisson", "log")
# glm finds aliased columns with a tolerance of epsilon / 1000.
record("aliased", "birthwt", "low ~ smoke + I(1 - smoke) + lwt", "binomial", "logit", epsilon = 1e-9)
record("no intercept", "warpbreaks", "breaks ~ 0 + tension + wool", "poisson", "log")
record("through the origin", "trees", "Volume ~ Girth - 1", "gaussian", "identity")
record("offset and no intercept", "insurance", "Claims ~ 0 + Age + offset(log(Holders))",
       "poisson", "log")
record("intercept only", "birthwt", "low ~ 1", "binomial", "logit")
write_json(cases, "glm.json", auto_unbox = TRUE, digits = I(12), na = "null")
