# Runs the R side of every row of docs/from-r.md. From the project's root:
#   Rscript tests/reference/from_r.R
# It also writes guides.csv, the simulated data that the guides' rows are run on.
suppressMessages({
  library(jsonlite); library(MASS); library(survival); library(ordinal); library(VGAM)
  library(geepack); library(sandwich); library(lmtest); library(marginaleffects)
  library(modelsummary)
})
options(marginaleffects_numDeriv = list(method = "Richardson"), marginaleffects_safe = FALSE)
pdf(NULL)

set.seed(1)
simulated <- local({
  size <- 120; draw <- function(...) round(runif(size, ...), 2)
  id <- rep(1:30, each = 4); x <- draw(-1, 2); a <- draw(0, 2); b <- draw(0, 2)
  g <- sample(c("a", "b", "c"), size, TRUE)
  eta <- 0.4 * x + 0.3 * a + 0.5 * b + 0.3 * (g == "b") - 1 + rnorm(30, sd = 0.3)[id]
  grade <- findInterval(eta + rlogis(size), c(-0.6, 0.9)) + 1
  data.frame(
    id, year = 1:4, x, a, b, g, z = draw(-1, 1), w = draw(0.5, 2), t = draw(5, 120),
    e = rbinom(size, 1, 0.7), n = sample(3, size, TRUE), s = rbinom(size, 4, plogis(eta)),
    f = sample(4, size, TRUE), day = sample(c(1, 2, 10), size, TRUE),
    dose = sample(c("low", "high"), size, TRUE), amount = round(rgamma(size, 5, 2 / exp(eta / 2)), 2),
    count = rnbinom(size, 4, mu = 4 * exp(eta)), event = rbinom(size, 1, plogis(eta)), grade,
    label = c("low", "mid", "high")[grade]
  )
})
write.csv(simulated, "tests/reference/guides.csv", row.names = FALSE, quote = FALSE)

# A setting is the column that serves as y, and the call that fits m. test_guides.py has the same.
tight <- glm.control(1e-15, 100)
settings <- list(
  linear = list("amount", quote(lm(y ~ a + b + x + g, d))),
  logistic = list("event", quote(glm(y ~ a + b + x + g, binomial, d, control = tight))),
  gamma = list("amount", quote(glm(y ~ a + b + x + g, Gamma("log"), d, control = tight))),
  quasipoisson = list("count", quote(glm(y ~ a + b + x + g, quasipoisson, d, control = tight))),
  negative_binomial = list("count", quote(glm.nb(y ~ a + b + x + g, d, control = glm.control(1e-12, 100)))),
  ordinal = list("grade", quote(clm(y ~ a + b + x + g, data = d))),
  labels = list("label", NULL),
  weibull = list("amount", quote(survreg(Surv(y, e) ~ a + b + x + g, d))),
  weighted_weibull = list("amount", quote(survreg(Surv(y, e) ~ a + b + x + g, d, weights = n)))
)
glms <- c("linear", "logistic", "gamma", "quasipoisson")

# R's modelling functions look for the data of a call again, so these must be global.
enter <- function(setting) {
  d <<- transform(read.csv("tests/reference/guides.csv"), g = factor(g))
  d$y <<- d[[settings[[setting]][[1]]]]
  if (setting == "ordinal") d$y <<- ordered(d$y)
  list2env(list(new = d[1:3, ], path = tempfile()), globalenv())
  m <<- m1 <<- eval(settings[[setting]][[2]], globalenv())
  if (!is.null(m)) m0 <<- update(m, . ~ a + b)
}

se <- function(fit) sqrt(diag(vcov(fit)))
estimates <- function(fit, at = seq_along(coef(fit)), sign = 1) c(sign * coef(fit)[at], se(fit)[at])
# glm's default tolerance leaves its errors right to four digits only.
refined <- function(fit) estimates(update(fit, control = tight))
from_polr <- function(fit) c(fit$zeta, coef(fit), se(fit)[c(2, 3, 1)])
columns <- function(table, ...) unlist(as.data.frame(table)[c(...)])
p_values <- function(table) na.omit(table[[grep("^Pr", names(table))]])
limits <- function(table) columns(table, "conf.low", "conf.high")
averages <- function(table) columns(table, "estimate", "std.error")
panels <- function(drawing) {
  count <- 0
  setHook("plot.new", function() count <<- count + 1); on.exit(setHook("plot.new", NULL, "replace"))
  force(drawing); count
}

page <- readLines("docs/from-r.md")
is_rule <- grepl("^\\|---", page)
rows <- page[grepl("^\\| ", page) & !c(is_rule[-1], FALSE)]
cells <- gsub("\\|", "|", sub("^\\| (.*?) \\| .*", "\\1", rows, perl = TRUE), fixed = TRUE)
recorded <- list()

# Records the row whose first cell starts with `start`, in each setting. In the code, $1 is the
# cell's first code span. By default each span is run as it stands. A long result is thinned.
record <- function(start, in_settings, ...) {
  cell <- cells[startsWith(paste0(gsub("`", "", cells), " "), start)]
  stopifnot(length(cell) == 1)
  spans <- gsub("`", "", regmatches(cell, gregexpr("`[^`]+`", cell))[[1]])
  code <- if (...length()) c(...) else spans
  for (k in seq_along(spans)) code <- gsub(paste0("$", k), spans[k], code, fixed = TRUE)
  for (setting in in_settings) {
    enter(setting)
    recorded[[cell]][[setting]] <<- lapply(code, function(text) {
      values <- as.numeric(unlist(suppressMessages(eval(str2lang(text), globalenv()))))
      signif(values[seq(1, length(values), ceiling(length(values) / 16))], 7)
    })
  }
}

record("A factor with numbers", "linear", "estimates(lm(y ~ day, transform(d, day = factor(day))))")
record("A factor with its own", "linear",
       "estimates(lm(y ~ dose, transform(d, dose = factor(dose, c('low', 'high')))))")
record("An ordered response", "labels",
       "estimates(clm(y ~ x, data = transform(d, y = ordered(y, c('low', 'mid', 'high')))))")

record("lm(", "linear", "estimates($1)")
record("glm(y", "logistic", "refined($1)")
record("glm(cbind", "logistic", "refined($1)")
record("Gamma", "gamma", "refined(glm(y ~ x, $1, d))", "refined(glm(y ~ x, $2, d))")
record("weights", "linear", "estimates(lm(y ~ x, d, $1))")
record("MASS::glm.nb", "negative_binomial", "estimates($1)")
record("statmod::tweedie", "quasipoisson", "refined(glm(y ~ x, $1, d))")
record("logistf", "logistic", "coef($1)", "se($1)", "confint($1)")
record("MASS::polr", "ordinal", "from_polr($1(y ~ x, d, Hess = TRUE))", "estimates($2(y ~ x, data = d))",
       "{fit <- $3(y ~ x, d); c(coef(fit), sqrt(diag(vcov(fit, intercepts = 'all'))))}")
record("polr(", "ordinal", "from_polr(update($1, Hess = TRUE))")
record("clm(y ~ x, nominal", "ordinal", "estimates($1, c(1, 2, 5, 3, 4), c(1, 1, 1, -1, -1))")
record("clm(y ~ x, scale", "ordinal", "estimates($1)")
record("vglm", "ordinal", "estimates(update($1, epsilon = 1e-12))")
record("VGAM::acat", "ordinal",
       "estimates(vglm(y ~ x, $1, d, epsilon = 1e-12), sign = c(-1, -1, 1))",
       "estimates(vglm(y ~ x, $2, d, epsilon = 1e-12), sign = c(1, 1, -1))")
record("nnet", "ordinal", "{fit <- update($1, reltol = 1e-14, trace = FALSE); c(coef(fit), se(fit)[c(1, 3, 2, 4)])}")
record("survreg", "linear", "estimates($1)")
record("coxph", "linear", "estimates($1)")
record("cox.zph", "linear", "$1$table[, 'p']")
record("summary(survfit", "linear", "unclass($1)[c('surv', 'std.err', 'lower', 'upper')]")
record("survdiff", "linear", "$1$pvalue")
record("clogit", "logistic", "estimates($1)")
record("geeglm", "quasipoisson", "coef(update($1, control = geese.control(1e-12)))",
       "se(update($1, control = geese.control(1e-12)))")
record("fixest", "quasipoisson", "coef($1)", "se($1)",
       "se(update($1, ssc = fixest::ssc(K.adj = FALSE)))")
record("gam(", "quasipoisson", "fitted(mgcv::$1)", "summary(mgcv::$1)$edf")
record("lmer", "linear", "coef(summary(lme4::$1))[, 1:2]")
record("glmer", "quasipoisson", "coef(summary(lme4::$1))[, 1:2]")
record("glmmTMB", "quasipoisson", "{nbinom2 <- glmmTMB::nbinom2; coef(summary(glmmTMB::$1))$cond[, 1:2]}")
record("clmm", "ordinal", "{d$id <- factor(d$id); coef(summary($1))[, 1:2]}")
record("update", "linear", "estimates($1)")
record("model.matrix", "linear")
record("survSplit", "linear", "columns($1, 'tstart', 't', 'e')")

record("summary(m)$", glms[-1], "$1")
record("summary(m)$", "negative_binomial", "$2")
record("summary(m)$", "weibull", "$3")
record("summary(m) ", glms, "coef($1)")
record("coef(m)", c(glms, "ordinal", "weibull"))
record("logLik", c(glms, "negative_binomial", "ordinal", "weibull"))
record("deviance", c(glms, "negative_binomial"))
record("broom::tidy", glms, "columns($1, 'estimate', 'std.error', 'statistic', 'p.value')",
       "columns($2, 'deviance', 'df.residual', 'nobs', 'logLik', 'AIC', 'BIC')")
record("exp(cbind", "logistic")
record("modelsummary", "logistic",
       "{shown <- eval(as.call(c(as.list(quote($1)), output = 'data.frame', fmt = 9, statistic = list(NULL))));
         na.omit(as.numeric(columns(shown[shown$part == 'estimates', ], 'A', 'B')))}")
record("saveRDS", "logistic", "{$1; estimates(readRDS(path))}")

record("confint", c(glms, "negative_binomial", "weibull"))
record("anova(m0", c("logistic", "gamma", "quasipoisson"), "p_values($1)", "p_values(anova(m0, m1, $2))")
record("anova(m) ", c(glms, "negative_binomial", "ordinal"), "p_values($1)")
record("drop1", c("linear", "gamma", "quasipoisson"), "p_values($1)", "p_values(drop1(m, $2))")
record("car::Anova", c(glms, "negative_binomial", "ordinal"), "p_values($1)")
record("car::linearHypothesis", glms, "p_values($1)")
record("car::deltaMethod", glms, "columns($1, 'Estimate', 'SE')", "columns($1, '2.5 %', '97.5 %')")
record("coeftest", c(glms, "negative_binomial"), "$1[, 1:2]", "$1[, 4]")
record("vcovCL", c(glms, "negative_binomial"))
record("NeweyWest", glms)
record("ordinal::nominal_test", "ordinal", "p_values($1)",
       "{m <- polr(formula(m), d, Hess = TRUE, control = list(reltol = 1e-14));
         with($2, c(chisq, chisq.p[1:3]))}")
record("car::Boot", "linear", "{set.seed(1); apply($1$t, 2, sd)}",
       "{drawn <- as.matrix($2); c(dim(drawn), mean(drawn), sd(drawn))}")

record("fitted", glms)
record("predict(m, new) ", glms[-1], "$1")
record("predict(m, new, se", glms, "$1[c('fit', 'se.fit')]")
record("marginaleffects", glms, "averages($1[c(1, 2, 5, 3, 4), ])",
       "limits($1[c(1, 2, 5, 3, 4), ])")  # in the order of the formula
record("avg_predictions", glms, "averages($1)", "limits($1)")
record("avg_comparisons", c(glms, "weibull"), "averages($1)", "limits($1)")
record('residuals(m, "dev', c(glms, "weibull", "weighted_weibull"))
record('residuals(m, "pea', glms)
record("statmod::qres", "gamma")
record("hatvalues", c(glms, "negative_binomial"), "$1(m)", "$2(m)", "$3(m)", "$4(m)", "$5(m)")
record("dfbetas", glms)
record("plot(m)", "logistic", "panels($1)", "panels($2)")
curves <- "{shown <- ggplot2::layer_data($1, 2); unlist(tapply(shown$y, shown$group, range))}"
record("plot_predictions", "logistic", curves,
       paste("{m <- update(m, . ~ x + g);", curves, "}"))

stopifnot(setequal(names(recorded), cells))
lines <- vapply(recorded[cells], toJSON, "", digits = NA, na = "null")
keys <- vapply(cells, toJSON, "", auto_unbox = TRUE)
writeLines(c("{", paste0(keys, ": ", lines, collapse = ",\n"), "}"), "tests/reference/from_r.json")
