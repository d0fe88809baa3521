# Writes tables.json: numbers, and the lines that R prints for them. Run from this folder.
library(jsonlite)
options(useFancyQuotes = FALSE)
printed <- function(x) I(trimws(capture.output(x), "right"))
coefficients <- function(m) {
  m <- coef(summary(m))
  list(names = I(rownames(m)), values = unname(m), statistic = substr(colnames(m)[3], 1, 1),
       lines = printed(printCoefmat(m, digits = 4)))
}
deviances <- function(a) {
  attr(a, "heading") <- NULL
  list(names = I(rownames(a)), columns = names(a), values = unname(as.matrix(a)), lines = printed(a))
}
fits <- list(
  warpbreaks = glm(breaks ~ wool * tension, poisson, warpbreaks),
  trees = glm(Volume ~ Girth + Height, gaussian, trees),
  birthwt = glm(low ~ age + lwt + factor(race) + smoke, binomial, MASS::birthwt),
  menarche = glm(cbind(Menarche, Total - Menarche) ~ Age, binomial, MASS::menarche),
  scales = glm(I(1000 * bwt) ~ I(1e6 * lwt) + smoke, gaussian, MASS::birthwt),
  gamma = glm(Ozone ~ Solar.R + Wind + Temp, Gamma, airquality),
  no_stars = glm(low ~ ftv + age, binomial, MASS::birthwt)
)
set.seed(1)
columns <- replicate(60, signif(rnorm(3) * 10^sample(-6:7, 1) * 10^sample(0:3, 3), sample(1:6, 1)), FALSE)
p_values <- replicate(60, runif(3)^sample(c(1, 5, 20, 80), 3, TRUE), FALSE)
write_json(list(
  coefficients = lapply(fits, coefficients),
  deviances = lapply(fits[c("warpbreaks", "birthwt")], function(m) deviances(anova(m, test = "Chisq"))),
  columns = lapply(columns, function(x) list(values = x, cells = format(x, digits = 4, trim = TRUE))),
  p_values = Map(function(p, digits) list(values = p, digits = digits, cells = format.pval(p, digits)), p_values, 3:4)
), "tables.json", auto_unbox = TRUE, digits = I(15), na = "null")
