# Times one R package on one job. runner.py describes the job and the exchange.
arguments <- commandArgs(trailingOnly = TRUE)
peer <- arguments[2]
package <- if (peer %in% c("lm", "glm")) "stats" else if (grepl("^[gb]am", peer)) "mgcv" else peer
input <- file("stdin", "r")

if (!requireNamespace("jsonlite", quietly = TRUE) || !requireNamespace(package, quietly = TRUE)) {
  cat('@{"missing": true}\n')
  quit()
}
suppressMessages(library(package, character.only = TRUE))
job <- jsonlite::fromJSON(arguments[1])

tell <- function(message) {
  cat("@", jsonlite::toJSON(message, auto_unbox = TRUE, digits = NA, na = "null"), "\n", sep = "")
  flush(stdout())
  invisible(readLines(input, 1))
}

data <- file(job$data, "rb")
d <- as.data.frame(sapply(job$columns, simplify = FALSE, function(name) {
  values <- readBin(data, "double", job$rows)
  levels <- job$levels[[name]]
  if (!is.null(levels)) return(factor(values, seq_along(levels) - 1, levels))
  if (name %in% job$integers) as.integer(values) else values
}))
close(data)
if (job$model %in% c("cumulative", "nonparallel")) d$y <- ordered(d$y)

with_slopes <- function(template) as.formula(sprintf(template, job$slopes), globalenv())
f <- with_slopes("y ~ %s")
results <- function(m, errors = sqrt(diag(vcov(m)))) {
  list(names = names(coef(m)), estimates = unname(coef(m)), errors = unname(errors[names(coef(m))]))
}
if (peer == "fixest") setFixest_nthreads(0)

in_parts <- function(mean, zero = NULL) {
  table <- rbind(mean, zero)
  names <- c(rownames(mean), sprintf("%s[zero]", rownames(zero)))
  list(names = names, estimates = unname(table[, 1]), errors = unname(table[, 2]))
}

work <- switch(paste(peer, job$model),
  "pscl zero_inflated" = function() {
    tables <- coef(summary(zeroinfl(with_slopes("y ~ %s | x0 + x1 + x2"), d, dist = "negbin")))
    in_parts(tables$count, tables$zero)
  },
  "glmmTMB zero_inflated" = function() {
    tables <- coef(summary(glmmTMB(f, d, nbinom2, ziformula = ~ x0 + x1 + x2)))
    in_parts(tables$cond, tables$zi)
  },
  "betareg beta" = function() in_parts(coef(summary(betareg(f, d), type = "response"))$mean),
  "glmmTMB beta" = function() in_parts(coef(summary(glmmTMB(f, d, beta_family)))$cond),
  "lm gaussian" = function() results(lm(f, d)),
  "glm binomial" = function() results(glm(f, binomial, d)),
  "fixest gaussian" = function() results(feols(f, d, vcov = "iid")),
  "fixest probit" = function() results(feglm(f, d, binomial("probit"), vcov = "iid")),
  "fixest poisson" = function() results(fepois(f, d, vcov = "iid")),
  "fixest negative_binomial" = function() results(fenegbin(f, d, vcov = "iid")),
  "fixest absorbed" = function() {
    # Without this, fixest inflates a Poisson model's errors for the absorbed levels.
    plain <- ssc(K.adj = FALSE)
    results(fepois(with_slopes("y ~ %s | id + period"), d, vcov = "iid", ssc = plain))
  },
  "MASS negative_binomial" = function() results(glm.nb(f, d)),
  "MASS cumulative" = function() results(polr(f, d, Hess = TRUE)),
  "rms cumulative" = function() results(orm(f, d)),
  "ordinal cumulative" = function() results(clm(f, data = d)),
  "ordinal nonparallel" = function() {
    r <- results(clm(y ~ 1, nominal = with_slopes("~ %s"), data = d))
    # clm adds nominal effects to the thresholds, and names them by the threshold first.
    list(names = sub("^([^.]*)[.](.*)", "\\2[\\1]", r$names), estimates = -r$estimates, errors = r$errors)
  },
  "survival weibull" = function() results(survreg(with_slopes("Surv(time, status) ~ %s"), d)),
  "survival cox" = function() results(coxph(with_slopes("Surv(time, status) ~ %s"), d)),
  "survival late_entry" = function() results(coxph(with_slopes("Surv(entry, time, status) ~ %s"), d)),
  # With one case in each set, Efron's method gives the exact likelihood.
  "survival conditional" = function() {
    results(clogit(with_slopes("y ~ %s + strata(set)"), d, method = "efron"))
  },
  "geepack gee" = function() results(geeglm(f, binomial, d, id = id, corstr = "exchangeable"))
)

if (nzchar(job$random)) {
  f <- with_slopes(paste("y ~ %s", job$random))
  work <- function() {
    table <- switch(peer,
      lme4 = {m <- lmer(f, d); cbind(fixef(m), sqrt(diag(as.matrix(vcov(m)))))},
      glmmTMB = coef(summary(glmmTMB(f, d, job$model)))$cond,
      ordinal = coef(summary(clmm(f, data = d))))
    list(names = rownames(table), estimates = unname(table[, 1]), errors = unname(table[, 2]))
  }
}

if (job$smooths > 0) work <- function() {
  m <- switch(peer,
    gam = gam(f, binomial, d, method = "REML"),
    bam = bam(f, binomial, d, discrete = TRUE, nthreads = 2),
    # By itself, bam would take its knots from a sample.
    "bam, unrounded" = bam(f, binomial, d, knots = lapply(d[paste0("x", 1:job$smooths - 1)], quantile, 0:9 / 9)))
  found <- results(m)
  function() {
    link <- predict(m, head(d, 50), se.fit = TRUE)
    Map(c, found, list(paste("x0 row", 1:50), unname(c(link$fit)), unname(c(link$se.fit))))
  }
}

# A member's least time, which is NA if it ran out, and its result if that is one number.
time_member <- function(call, timeout) {
  code <- parse(text = call)
  seconds <- numeric()
  while (sum(seconds) < job$budget / if (length(seconds) > 2) 10 else 1) {
    setTimeLimit(elapsed = timeout)
    start <- Sys.time()
    result <- try(eval(code, globalenv()), silent = TRUE)
    setTimeLimit()
    seconds <- c(seconds, as.numeric(Sys.time() - start, units = "secs"))
    if (max(seconds) >= timeout) return(c(NA, NA))
    if (inherits(result, "try-error")) stop(result)
  }
  c(min(seconds), if (is.numeric(result) && length(result) == 1) result else NA)
}

invisible(gc())
tell(list(version = sprintf("%s %s (R %s)", package, packageVersion(package), getRversion())))

if (!is.null(job$members)) {
  f <- as.formula(job$formula, globalenv())
  B <- job$replicates
  eval(parse(text = job$before))
  # The others need the fit, so it is never cut short.
  if (!is.null(job$members$fit)) job$members$fit <- paste("m <-", job$members$fit)
  timeouts <- ifelse(names(job$members) == "fit", Inf, job$timeout)
  tell(list(members = Map(time_member, job$members, timeouts)))
  quit()
}

seconds <- numeric()
while (length(seconds) < job$runs && sum(seconds) < job$budget) {
  invisible(gc())
  start <- Sys.time() # system.time() counts only whole milliseconds.
  for (i in seq_len(job$repeats)) result <- work()
  seconds <- c(seconds, as.numeric(Sys.time() - start, units = "secs"))
}
if (is.function(result)) result <- result()
tell(c(list(seconds = min(seconds) / job$repeats), result))
