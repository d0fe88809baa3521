# The peers' side of mixed_maxima.py: Rscript mixed_maxima.R FOLDER
suppressMessages({library(lme4); library(glmmTMB); library(ordinal)})
folder <- commandArgs(TRUE)[1]
problems <- read.csv(file.path(folder, "problems.csv"))

maximum <- function(problem) {
  d <- read.csv(file.path(folder, paste0(problem$number, ".csv")), stringsAsFactors = TRUE)
  formula <- as.formula(problem$formula)
  fit <- switch(problem$family,
    gaussian = lmer(formula, d, REML = problem$method == "reml"),
    binomial = glmer(formula, d, binomial, nAGQ = problem$points,
                     control = glmerControl(tolPwrss = 1e-12)),
    poisson = glmmTMB(formula, d, poisson),
    negative_binomial = glmmTMB(formula, d, nbinom2),
    gamma = glmmTMB(formula, d, Gamma("log")),
    cumulative = clmm(formula, data = transform(d, y = factor(y)), nAGQ = problem$points,
                      Hess = FALSE))
  if (inherits(fit, "glmmTMB")) -fit$fit$objective else as.numeric(logLik(fit))
}

problems$peer <- sapply(seq_len(nrow(problems)), function(k)
  tryCatch(suppressMessages(suppressWarnings(maximum(problems[k, ]))), error = function(e) NA))
write.csv(problems, file.path(folder, "problems.csv"), row.names = FALSE)
