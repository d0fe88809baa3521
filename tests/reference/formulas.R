# Records R's model matrices and updated formulas. Run from this folder: Rscript formulas.R
# It needs R 4.3 or later, which moves a spline's knots off its boundary.
library(splines)
contr.sdif <- MASS::contr.sdif
set.seed(11)
n <- 36
d <- data.frame(
  y = round(rnorm(n), 2),
  u = round(runif(n, 0.2, 9), 2),
  v = round(rnorm(n), 2),
  p = round(runif(n, 0.05, 0.95), 2),
  count = c(rep(0, 14), rpois(n - 14, 5) + 1)[sample(n)],
  size = sample(rep(c(5, 20, 100), n / 3)),
  soil = sample(rep(c("clay", "loam", "sand"), n / 3)),
  site = sample(rep(c("east", "west"), n / 2)),
  crop = sample(rep(c("bean", "corn", "oat", "rye"), n / 4)),
  wet = sample(c(TRUE, FALSE), n, replace = TRUE)
)
d$patchy <- replace(d$u, c(3, 17), NA)
d$maybe <- replace(d$wet, c(5, 17, 30), NA)
d$gappy <- replace(d$soil, c(2, 17, 21), NA)
d$`plot area` <- round(runif(n, 1, 4), 1)

written <- c(
  "u * soil * site - u:soil:site", "soil:site + soil:crop", "0 + soil:site + soil:crop",
  "0 + u:soil + site:crop", "0 + u + v:site + u:soil", "-1 + u + soil", "u - 1 + 1", "u - 0",
  "u + (soil - 1) - (-1)", "site/soil/u", "(u + v):soil %in% site", "soil %in% (site + wet)",
  "(u + v + soil + site)^3", "(u + site:soil)^9", "soil:poly(u, 2):site:poly(v, 2)",
  "wet:soil", "0 + wet:maybe", "`plot area` * site", "cbind(u, v):site",
  "I(-u^2) + I((-u)^2) + I(2^-v) + I(2^p^2) + I(-v %% 3) + I(v %/% 0.5) + I(u - v - p) + I(u/v/p)",
  "I(u * 1e5) + I(u * 3L) + I(u * 1e-4) + I(u * 0.001) + I(u * 123456.789) + I(u * .5)",
  "I(!u > 3 & v < 0 | wet) + I(maybe | wet) + I(!(size %in% c(5, 20)))",
  "I(maybe & wet) + I(patchy %in% 1:3) + I(soil != 'clay') + I(size == '20')",
  "I(ordered(soil, levels = c('sand', 'loam', 'clay')) >= 'loam')",
  "log2(u) + expm1(v) + sin(2 * pi * u/12) + cos(u) + tanh(v) + atan(v) + lgamma(u) + log(u, 3)",
  "round(u) + round(u, 1) + round(size, -1) + floor(v) + ceiling(v) + sign(v) + trunc(v)",
  "pmax(u - 3, 0) + pmin(u, v, p) + pmax(patchy, 2, na.rm = TRUE)",
  "qlogis(p) + plogis(v) + qnorm(p) + pnorm(v, 1, sd = 2)",
  "I((u - min(u))/(max(u) - min(u))) + I(u/sum(u)) + I(v/sd(v)) + I(v/var(v)) + I(u - median(u))",
  "I(u > quantile(u, 0.3)) + I(u/IQR(u)) + I(patchy - mean(patchy, na.rm = TRUE))",
  "scale(u, center = FALSE) + scale(v, 1, 2) + I(scale(p)^2)",
  "as.integer(u) + as.numeric(wet) + as.numeric(factor(soil)) + as.numeric(factor(size))",
  "as.character(size) + as.numeric(as.character(factor(count)))",
  "ifelse(u > 4, 'high', 'low') + ifelse(v > 0, log(v), 0) + ifelse(wet, u, NA)",
  "ifelse(u > 6, 'a', ifelse(u > 3, 'b', 'c')) + ifelse(wet, soil, 'dry')",
  "cut(u, 4) + cut(v, c(-Inf, 0, Inf))", "cut(u, seq(0, 10, by = 2.5), right = FALSE)",
  "cut(u, quantile(u), include.lowest = TRUE)", "cut(u, quantile(u, 0:3/3))",
  "cut(u, c(0, 3, 6, 9), labels = c('low', 'mid', 'high'))", "cut(u, 3, labels = FALSE)",
  "cut(size * 100, c(0, 1000, 5000, 10000)) + cut(u, 3, dig.lab = 5, ordered_result = TRUE)",
  "cut(count, c(0, 4, max(count)), right = FALSE, include.lowest = TRUE)",
  "cut(u, seq(0, 9, length.out = 4))", "factor(size/1000) + factor(wet) + factor(u > 4)",
  "factor(size, levels = c(100, 5))", "factor(size, c(100, 20, 5), c('big', 'small', 'small'))",
  "factor(size, labels = 'S')", "factor(crop, ordered = TRUE):site", "ordered(pmin(count, 7))",
  "relevel(factor(size), '20') + relevel(factor(crop), ref = 3)", "droplevels(factor(soil))",
  "C(factor(crop), contr.treatment)", "C(factor(crop), treatment)", "C(factor(crop), contr.SAS)",
  "C(factor(crop), 'contr.SAS')", "C(factor(crop), contr.poly)", "C(factor(crop), sum) * u",
  "C(factor(crop), base = 2)", "C(factor(crop), contr.treatment(4, base = 3))",
  "C(factor(crop), contr.treatment, base = 4)", "C(factor(soil), helmert):C(factor(site), sum)",
  "interaction(site, wet, soil, sep = '_')", "poly(u, deg = 5)", "poly(u + 2000, 3)",
  "poly(size, 2) + poly(v, 3, raw = T)", "ns(u, 1)", "ns(u, 2) + ns(v, 5)", "ns(patchy, 3)",
  "0 + ns(u, 4, intercept = TRUE)", "ns(u, 3, Boundary.knots = c(2, 7))", "ns(count, 4)",
  "ns(u, knots = quantile(u, c(0.2, 0.7)))", "bs(u)", "bs(u, degree = 1, knots = c(5, 3))",
  "bs(u, 6, Boundary.knots = c(2, 7))", "0 + bs(u, 5, intercept = TRUE)", "bs(count, 6)",
  "cut(u, quantile(u), include.lowest = TRUE, labels = paste0('Q', 1:4))",
  "factor(size, labels = paste('size', c(5, 20, 100), sep = '='))", "paste(soil, site)",
  "paste0(size, wet) + paste(crop)", "paste('plot', gappy, maybe, sep = '_')",
  "factor(crop, levels = rev(levels(factor(crop))))", "factor(size, levels = rev(c(5, 20, 100)))",
  "addNA(gappy) + addNA(maybe)", "addNA(soil) + addNA(cut(u, c(1, 4, 8)))",
  "as.numeric(addNA(gappy, ifany = TRUE))", "factor(gappy, exclude = NULL) * u",
  "factor(round(patchy/4), exclude = NULL) + factor(site, exclude = NULL)",
  "factor(gappy, exclude = 'clay')", "factor(gappy, exclude = c('clay', NA))",
  "factor(size, exclude = 20)", "factor(gappy, c('sand', NA, 'clay'), exclude = NULL)",
  "factor(gappy, c('sand', 'clay'), exclude = NULL)",
  "factor(gappy, exclude = NULL, labels = c('c', 'l', 's', 'unknown'))",
  "scale(u)[, 1] * site + poly(v, 3)[,2] + I(-scale(p)[, 1]^2)",
  "c(scale(u)) + as.vector(scale(v)) + as.vector(factor(soil)) + c(wet)",
  "complete.cases(patchy, maybe, gappy) + complete.cases(patchy)", "poly(u, v, degree = 2)",
  "poly(u, v, p, degree = 3, raw = TRUE)", "poly(u, v):site", "factor(factor(soil):factor(site))",
  "I(factor(gappy):factor(site):factor(wet))", "interaction(soil, site, wet, lex.order = TRUE)",
  "C(factor(crop), contr.sdif)", "C(factor(crop), 'contr.sdif') * u",
  "C(factor(crop), MASS::contr.sdif(4)):site", "C(factor(crop), c(-3, -1, 1, 3))",
  "C(factor(soil), cbind(first = c(2, -1, -1), rest = c(0, 1, -1))) * site",
  "C(factor(crop), cbind(c(1, 1, 0, 0), c(0, 1, 0, 5)))"
)

random_terms <- function(depth) {
  if (depth == 0 || runif(1) < 0.15) return(sample(c("u", "v", "soil", "site", "wet"), 1))
  operator <- sample(c("+", "+", "*", ":", "/", "-", "%in%", "^"), 1)
  right <- if (operator == "^") sample(2:3, 1) else random_terms(depth - 1)
  left <- random_terms(depth - 1)
  # R multiplies an empty left side to nothing, so a subtraction always leaves a term.
  if (operator == "-") left <- paste("p +", left)
  sprintf("(%s %s %s)", left, operator, right)
}
random <- replicate(60, paste0(sample(c("", "0 + "), 1), random_terms(3)))

# Two weighted sums of each column stand for the matrix.
design <- function(right) {
  frame <- suppressWarnings(model.frame(as.formula(paste("y ~", right)), d, drop.unused.levels = TRUE))
  X <- model.matrix(terms(frame), frame)
  rows <- as.integer(rownames(X))
  list(columns = I(colnames(X)), dropped = I(setdiff(seq_len(n), rows) - 1),
       sums = rbind(sin(rows) %*% X, sqrt(rows) %*% X))
}

updates <- list(
  c("y ~ a * b", ". ~ . - a:b"), c("y ~ a + b", "~ . + c"), c("y ~ a + b", ". ~ .^2"),
  c("y ~ a + b", "log(.) ~ . * c"), c("y ~ a", ". ~ . - a"), c("y ~ a - 1", ". ~ . + b"),
  c("y ~ a - 1", ". ~ . + 1"), c("y ~ offset(log(t)) + a:b", ". ~ . + c"), c("y ~ a", "z ~ 1"),
  c("y ~ a + I(x^2)", ". ~ . - I(x ^ 2) - 1"), c("y + 1 ~ a", "./2 ~ b/."),
  c("y ~ a + offset(log(t))", ". ~ . * sex"), c("y ~ a + offset(t) + b", ". ~ (.)^2"),
  c("y ~ a + offset(t) - 1", ". ~ .:sex + offset(s)"), c("y ~ offset(t)", ". ~ . * sex"),
  c("y ~ a + offset(t)", ". ~ sex/."), c("y ~ a + offset(t)", ". ~ b")
)
formulas <- unique(c(written, random))
jsonlite::write_json(
  list(
    data = as.list(d),
    designs = setNames(lapply(formulas, design), formulas),
    updates = lapply(updates, function(pair) {
      c(pair, deparse1(update(as.formula(pair[1]), as.formula(pair[2]))))
    })
  ),
  "formulas.json", digits = I(12), na = "null", auto_unbox = TRUE
)
