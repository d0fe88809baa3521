# Writes orm.json: birth weight, with its 131 distinct values, as an ordinal response.
# Run from this folder.
library(jsonlite)
d <- read.csv("../../data/birthwt.csv")
new <- data.frame(lwt = c(100, 160), smoke = c(1, 0))
values <- sort(unique(d$bwt))
cuts <- seq_len(length(values) - 1)
cases <- list()
for (link in c("logit", "probit")) {
  m <- rms::orm(bwt ~ lwt + smoke, d, family = sub("logit", "logistic", link), eps = 1e-7,
                gradtol = 1e-5, x = TRUE, y = TRUE)
  v <- as.matrix(vcov(m, intercepts = "all"))
  # orm models P(Y >= k), so its intercepts are the thresholds with their signs changed.
  coef <- ifelse(seq_along(coef(m)) %in% cuts, -1, 1) * coef(m)
  cdf <- if (link == "logit") plogis else pnorm
  mean_at <- function(b, x) sum(values * diff(c(0, cdf(b[cuts] - sum(b[-cuts] * x)), 1)))
  mean_error <- function(x) {
    gradient <- sapply(seq_along(coef), function(j) {
      step <- 1e-6 * (seq_along(coef) == j) * if (j %in% cuts) -1 else 1
      (mean_at(coef + step, x) - mean_at(coef - step, x)) / 2e-6
    })
    sqrt(drop(gradient %*% v %*% gradient))
  }
  same <- ordinal::clm(bwt ~ lwt + smoke, data = transform(d, bwt = factor(bwt)), link = link,
                       gradTol = 1e-9)
  cases[[link]] <- list(
    coef = unname(coef), se = unname(sqrt(diag(v))), loglik = c(logLik(m)),
    mean = unname(Hmisc::Mean(m)(predict(m, new))), mean_se = apply(new, 1, mean_error),
    cumulative = lapply(
      predict(same, new, type = "cum.prob", se.fit = TRUE)[c("cprob1", "se.cprob1")],
      function(table) unname(table[, cuts])),
    response = lapply(predict(same, new, se.fit = TRUE), unname))
}
write_json(cases, "orm.json", auto_unbox = TRUE, digits = I(9))
