# Knots, contrasts and tests from rms and emmeans. From the project's root:
#   Rscript tests/reference/paper.R
suppressMessages({library(jsonlite); library(rms); library(emmeans); library(ordinal); library(lmerTest)})
read <- function(name) read.csv(paste0("data/", name, ".csv"), stringsAsFactors = TRUE)
births <- transform(read("birthwt"), race = factor(race, c("white", "black", "other")))
births$size <- findInterval(births$bwt, c(2500, 3000, 3500))
veteran <- transform(read("veteran"), celltype = factor(celltype, c("squamous", "smallcell", "adeno", "large")))
epil <- read("epil")
wine <- transform(read("wine"), rating = ordered(rating))
out <- list()

samples <- list(
  lwt = births$lwt, few = births$lwt[1:40], visits = births$ftv, karno = veteran$karno,
  zeros = pmax(births$bwt - 2800, 0), capped = pmin(pmax(births$bwt, 2200), 3600)
)
out$knots <- lapply(samples, function(x) lapply(setNames(3:7, 3:7), function(k)
  unname(suppressWarnings(rcspline.eval(x, nk = k, knots.only = TRUE)))))
out$columns <- unname(rcspline.eval(births$lwt, nk = 5, inclx = TRUE)[1:8, ])

# Each has a spline in x, and a 0/1 or two-level `arm` that interacts with the factor `group`.
from_rms <- function(fit, data, x, arm, group) {
  at <- function(...) setNames(list(...), c(x, arm, group))
  q <- quantile(data[[x]], c(0.25, 0.75)); arms <- sort(unique(data[[arm]])); groups <- levels(data[[group]])
  pair <- function(a, b) with(rms::contrast(fit, a, b), unname(cbind(Contrast, SE)))
  tests <- anova(fit)
  row <- function(start) unname(tests[startsWith(rownames(tests), start), c("Chi-Square", "d.f.", "P")][1:3])
  list(
    quartiles = pair(at(q[2], arms[1], groups[1]), at(q[1], arms[1], groups[1])),
    subgroups = pair(at(q[1], arms[2], groups), at(q[1], arms[1], groups)),
    tests = rbind(row(x), row(" Nonlinear"), row(paste0(arm, "  (")), row(paste0(group, "  ("))),
    interaction = row(paste(arm, "*"))[3]
  )
}
out$logistic <- from_rms(lrm(low ~ rcs(lwt, 4) + smoke * race, births, eps = 1e-10), births, "lwt", "smoke", "race")
out$ordinal <- from_rms(orm(size ~ rcs(lwt, 4) + smoke * race, births, eps = 1e-10), births, "lwt", "smoke", "race")
out$cox <- from_rms(cph(Surv(time, status) ~ rcs(age, 4) + trt * celltype, veteran, eps = 1e-10), veteran, "age", "trt", "celltype")
curved <- anova(lrm(low ~ rcs(lwt, 3) * race + pol(age, 2), births, eps = 1e-10))
out$curves <- unname(curved[c(1, 3, 6, 7), c("Chi-Square", "d.f.", "P")])
stopifnot(trimws(rownames(curved)[7]) == "Nonlinear")

columns <- function(table, ...) unname(as.matrix(as.data.frame(table)[c(...)]))
mixed <- lmer(log(y + 1) ~ trt * factor(period) + lbase + (1 | subject), epil[-seq(3, 236, 7), ])
by_period <- pairs(emmeans(mixed, ~ trt | period, lmer.df = "satterthwaite"), reverse = TRUE)
out$mixed <- list(subgroups = columns(by_period, "estimate", "SE", "df", "p.value"),
                  interaction = anova(mixed)["trt:factor(period)", "Pr(>F)"])
judged <- clmm(rating ~ temp * contact + (1 | judge), data = wine, nAGQ = 15)
out$mixed_ordinal <- columns(pairs(emmeans(judged, ~ temp | contact), reverse = TRUE), "estimate", "SE")
hazards <- survival::coxph(Surv(time, status) ~ celltype + karno, veteran)
out$cox_levels <- columns(emmeans::contrast(emmeans(hazards, ~ celltype), "trt.vs.ctrl", adjust = "none"),
                          "estimate", "SE", "p.value")

linear <- emmeans(lm(log(time) ~ celltype + karno, veteran), ~ celltype)
out$adjusted <- lapply(c(tukey = "tukey", holm = "holm", bonferroni = "bonferroni"), function(method) {
  table <- summary(emmeans::contrast(linear, "revpairwise", adjust = method), infer = TRUE)
  columns(table[c(1, 2, 4, 3, 5, 6), ], "estimate", "p.value", "lower.CL", "upper.CL")
})

writeLines(toJSON(out, digits = 10, auto_unbox = TRUE), "tests/reference/paper.json")
