# Mixed models, by lmerTest, glmmTMB and ordinal. Run from the project's root.
suppressMessages({library(lmerTest); library(glmmTMB); library(ordinal)})
read <- function(name) read.csv(file.path("data", paste0(name, ".csv")), stringsAsFactors = TRUE)
tight <- lmerControl("bobyqa", optCtrl = list(rhoend = 1e-11))
recorded <- function(table, m, ...) {
  list(coef = unname(table[, 1]), se = unname(table[, 2]), loglik = as.numeric(logLik(m)), ...)
}

linear <- function(formula, data, reml = TRUE, weights = NULL) {
  m <- do.call(lmer, list(as.formula(formula), data, reml, tight, weights = weights))
  table <- coef(summary(m))
  recorded(table, m, df = unname(table[, "df"]), f = anova(m)$`F value`, f_df = anova(m)$DenDF,
           components = as.data.frame(VarCorr(m))$sdcor, fitted = unname(fitted(m)[1:5]))
}
laplace <- function(formula, data, family, ...) {
  control <- glmmTMBControl(optCtrl = list(rel.tol = 1e-13))
  m <- suppressWarnings(glmmTMB(as.formula(formula), data, family, control = control, ...))
  recorded(coef(summary(m))$cond, m)
}

sleep <- read("sleepstudy"); oats <- read("oats")[-c(3, 20, 41), ]; epil <- read("epil")
wine <- transform(read("wine"), rating = ordered(rating), judge = factor(judge))
slopes <- lmer(Reaction ~ Days + (Days | Subject), sleep, control = tight)
by_ml <- update(slopes, REML = FALSE)
effects <- subset(as.data.frame(ranef(slopes)), grp == "309")
ohio <- glmer(resp ~ age + smoke + (1 | id), read("ohio"), binomial, nAGQ = 50,
              control = glmerControl("bobyqa"))
judges <- clmm(rating ~ temp + contact + (1 | judge), data = wine, nAGQ = 25)

jsonlite::write_json(list(
  linear = list(
    slopes = linear("Reaction ~ Days + (Days | Subject)", sleep),
    uncorrelated = linear("Reaction ~ Days + (Days || Subject)", sleep, FALSE),
    weights = linear("Reaction ~ Days + (1 | Subject)", sleep, weights = 1 + sleep$Days),
    split_plot = linear("Y ~ N * V + (1 | B / V)", oats),
    crossed = linear("Y ~ V + (1 | B) + (1 | N)", oats)),
  other = list(
    quadrature = recorded(coef(summary(ohio)), ohio),
    ordinal = recorded(coef(summary(judges)), judges),
    slopes = laplace("y ~ lbase + period + (period | subject)", epil, poisson),
    crossed = laplace("y ~ lbase + (1 | subject) + (1 | period)", epil, poisson),
    negative_binomial = laplace("y ~ lbase + (1 | subject)", epil, nbinom2),
    gamma = laplace("Reaction ~ Days + (Days | Subject)", sleep, Gamma("log"))),
  effects = list(effects$condval, effects$condsd),
  limits = unname(confint(by_ml, "theta_", quiet = TRUE)),
  fixed_test = anova(update(slopes, . ~ . - Days), slopes)$Chisq[2],
  random_test = ranova(slopes)$LRT[2]
), "tests/reference/mixed.json", digits = 10, auto_unbox = TRUE)
