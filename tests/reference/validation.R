# Writes validation.json: rms on new rows, and corrected for optimism. Run from this folder.
library(jsonlite)
library(rms)
library(survival)
births <- read.csv("../../data/birthwt.csv")
births$size <- findInterval(births$bwt, c(2000, 2500, 3000, 3500))
veteran <- read.csv("../../data/veteran.csv")
odd <- function(d) d[seq(1, nrow(d), 2), ]
even <- function(d) d[seq(2, nrow(d), 2), ]
measures <- function(...) as.list(setNames(c(...), c("concordance", "brier", "slope", "intercept")))
new <- list()

m <- lrm(low ~ lwt + smoke + ht, odd(births), eps = 1e-9)
p <- predict(m, even(births), type = "fitted")
v <- val.prob(p, even(births)$low, pl = FALSE)
new$lrm <- measures(v[c("C (ROC)", "Brier", "Slope", "Intercept")])
at <- qlogis(quantile(p, c(0.01, 0.99), type = 1))
spline <- lrm(even(births)$low ~ rcs(x, 3), data.frame(x = qlogis(p)), eps = 1e-9)
curve <- unname(predict(spline, data.frame(x = at), type = "fitted"))

m <- orm(size ~ lwt + smoke + ht, odd(births), eps = 1e-9)
x <- predict(m, even(births), kint = 2)
y <- even(births)$size
again <- coef(orm(y ~ x, eps = 1e-9))
new$orm <- measures(concordance(y ~ x)$concordance, mean(((y >= 2) - plogis(x))^2), again[c(5, 2)])

# Graf's Brier score at 105.5 days, when no time ends. A censored time outlasts an event that it ties.
test <- even(veteran)
S <- with(test, Surv(time, status))
lost <- survfit(Surv(time + 0.01 * (1 - status), 1 - status) ~ 1, test)
G <- stepfun(lost$time, c(1, lost$surv))
w <- with(test, ifelse(time > 105.5, 1 / G(105.5), status / G(time)))
brier <- function(alive) mean(w * ((test$time > 105.5) - alive)^2)
m <- psm(Surv(time, status) ~ karno + age + trt, odd(veteran))
x <- predict(m, test)
new$psm <- measures(concordance(S ~ x)$concordance, brier(Survival(m)(105.5, x)), coef(psm(S ~ x))[2:1])
m <- cph(Surv(time, status) ~ karno + age + trt, odd(veteran), x = TRUE, y = TRUE, eps = 1e-9)
x <- predict(m, test)
alive <- c(survest(m, test, times = 105.5)$surv)
seen <- 1 - summary(survfit(S ~ 1), times = 105.5)$surv
new$cph <- measures(concordance(S ~ x, reverse = TRUE)$concordance, brier(alive),
                    coef(cph(S ~ x, eps = 1e-9)), log(seen / mean(1 - alive)))

# rms draws its own resamples. With a seed they can be drawn again, and recorded as counts.
corrected <- function(m, rows) {
  set.seed(1)
  v <- validate(m, B = 5)[, "index.corrected"]
  set.seed(1)
  counts <- t(replicate(5, tabulate(sample(rows, replace = TRUE), rows)))
  found <- measures((v["Dxy"] + 1) / 2, v[c("B", "Slope", "Intercept")])
  list(counts = counts, values = found[!is.na(found)])
}
optimism <- list(
  lrm = corrected(lrm(low ~ lwt + smoke + ht, births, x = TRUE, y = TRUE), 189),
  orm = corrected(lrm(size ~ lwt + smoke + ht, births, x = TRUE, y = TRUE), 189),
  psm = corrected(psm(Surv(time, status) ~ karno + age + trt, veteran, x = TRUE, y = TRUE), 137),
  cph = corrected(cph(Surv(time, status) ~ karno + age + trt, veteran, x = TRUE, y = TRUE), 137)
)
write_json(list(new = new, optimism = optimism, curve = curve), "validation.json",
           auto_unbox = TRUE, digits = 10)
