# Records mgcv's smooths, chosen by REML. Run from the project's root.
library(mgcv)
read <- function(name) read.csv(file.path("data", paste0(name, ".csv")), stringsAsFactors = TRUE)

case <- function(formula, data, family = "gaussian", r_family = family, r_formula = formula, ...) {
  d <- read(data)
  if (!is.null(d$Subject)) d$Subject <- factor(d$Subject)
  cubic <- gsub("\\bs\\(((?:(?!bs *=)[^()])*)\\)", "s(\\1, bs = 'cr')", r_formula, perl = TRUE)
  m <- gam(as.formula(cubic), r_family, d, method = "REML",
           control = gam.control(epsilon = 1e-10, newton = list(conv.tol = 1e-9)), ...)
  s <- summary(m)
  own <- !grepl("Subject", rownames(s$s.table))
  link <- predict(m, head(na.omit(d), 6), se.fit = TRUE)
  robust <- sqrt(diag(vcov(m, sandwich = TRUE)))[seq_along(s$p.coeff)]
  list(formula = formula, data = data, family = family, names = I(rownames(s$s.table)[own]),
       edf = I(unname(s$edf[own])), df = I(unname(s$s.table[own, 2])),
       p_value = I(unname(s$s.table[own, 4])), coef = as.list(s$p.coeff),
       se = I(unname(s$p.table[, 2])), robust = I(unname(robust)), link = unname(c(link$fit)),
       link_se = unname(c(link$se.fit)), df_residual = df.residual(m),
       ancillary = if (family == "negative_binomial") I(m$family$getTheta(TRUE)) else list())
}
cases <- list(
  linear = case("Ozone ~ s(Temp) + s(Wind)", "airquality"),
  cyclic = case("Ozone ~ Temp + s(Day, bs = 'cc', k = 6)", "airquality"),
  logistic = case("low ~ s(age) + s(lwt) + smoke", "birthwt", "binomial"),
  probit = case("low ~ s(age) + smoke", "birthwt", "probit", binomial("probit")),
  gamma = case("Volume ~ s(Girth) + s(Height)", "trees", "gamma", Gamma("log")),
  season = case("VanKilled ~ law + s(month, bs = 'cc', period = c(0.5, 12.5), k = 7)", "seatbelts",
                "poisson", r_formula = "VanKilled ~ law + s(month, bs = 'cc', k = 7)",
                knots = list(month = c(0.5, 12.5))),
  theta = case("Ozone ~ s(Temp) + s(Wind)", "airquality", "negative_binomial", nb()),
  by_factor = case("bwt ~ race + s(lwt, by = race, k = 5)", "birthwt"),
  by_number = case("Ozone ~ s(Temp, by = Wind, k = 6)", "airquality"),
  few_values = case("Temp ~ s(Month)", "airquality", r_formula = "Temp ~ s(Month, k = 5)"),
  mixed = case("I(log(Reaction)^8 / 1e5) ~ s(Days) + (1 | Subject)", "sleepstudy",
               r_formula = "I(log(Reaction)^8 / 1e5) ~ s(Days) + s(Subject, bs = 're')")
)
jsonlite::write_json(cases, "tests/reference/smooths.json", auto_unbox = TRUE, digits = 8)
