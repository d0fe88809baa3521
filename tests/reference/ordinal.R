# Writes ordinal.json: ordinal and multinomial fits, under glmkit's names and signs.
# Run from this folder.
library(jsonlite)
library(ordinal)
library(VGAM)
read <- function(name) read.csv(file.path("../../data", paste0(name, ".csv")))
in_order <- function(x) factor(x, unique(x))
wine <- transform(read("wine"), rating = ordered(rating))
housing <- transform(read("housing"), Sat = ordered(in_order(Sat)), Infl = in_order(Infl),
                     Type = in_order(Type), Cont = in_order(Cont))
pneumo <- read("pneumo")
alligators <- transform(read("alligators"), lake = in_order(lake), size = in_order(size))

cases <- list()
record <- function(id, data, formula, family, options, names, coef, se, loglik, fitted, ...)
  cases[[id]] <<- list(
    data = data, formula = formula, family = family, options = options, arguments = list(...),
    names = names, coef = unname(coef), se = unname(se), loglik = c(loglik),
    fitted = unname(fitted[c(1, 4, 7), ]))

# clm subtracts its slopes, as glmkit does, but adds its nominal effects.
from_clm <- function(id, data, formula, options, m, ...) {
  names <- sub("\\.\\(Intercept\\)$", "", names(coef(m)))
  nominal <- grepl("|", names, fixed = TRUE) & grepl(".", names, fixed = TRUE)
  names[nominal] <- sub("^([^.]*)\\.(.*)$", "\\2[\\1]", names[nominal])
  scale <- seq_along(names) > length(names) - length(m$zeta)
  names[scale] <- paste0(names[scale], "[scale]")
  new <- get(data)[setdiff(names(get(data)), c("Sat", "rating"))]
  record(id, data, formula, "cumulative", options, names, ifelse(nominal, -1, 1) * coef(m),
         sqrt(diag(vcov(m))), logLik(m), predict(m, new)$fit, ...)
}
tight <- clm.control(gradTol = 1e-10)
tasting <- "rating ~ temp + contact"
homes <- "Sat ~ Infl + Type + Cont"
for (link in c("logit", "probit", "cloglog", "loglog")) {
  from_clm(paste("clm", link), "wine", tasting, list(link = link),
           clm(rating ~ temp + contact, data = wine, link = link, control = tight))
  from_clm(paste("clm scale", link), "housing", homes, list(link = link, scale = "~ Cont + Infl"),
           clm(Sat ~ Infl + Type + Cont, ~ Cont + Infl, data = housing, weights = Freq,
               link = link, control = tight), freq = "Freq")
  from_clm(paste("clm nominal", link), "wine", "rating ~ temp + cs(contact)", list(link = link),
           clm(rating ~ temp, nominal = ~contact, data = wine, link = link, control = tight))
}
from_clm("clm scale and nominal", "housing", "Sat ~ Infl + cs(Type) + Cont", list(scale = "~ Cont"),
         clm(Sat ~ Infl + Cont, ~Cont, ~Type, data = housing, weights = Freq, control = tight),
         weights = "Freq")
from_clm("clm offset", "wine", "rating ~ temp + offset(response/50)", list(),
         clm(rating ~ temp + offset(response / 50), data = wine, control = tight))

# VGAM adds its slopes, as sign="+" does, and reports expected information.
from_vglm <- function(id, data, formula, family, options, vglm_family, equations = NULL, ...) {
  d <- get(data)
  d$w <- if (data == "housing") d$Freq else 1
  plain <- as.formula(gsub("cs\\((\\w+)\\)", "\\1", formula))
  m <- suppressWarnings(vglm(plain, vglm_family, d, weights = w, epsilon = 1e-14, maxit = 500))
  levels <- colnames(fitted(m))
  cuts <- if (is.null(equations)) paste(head(levels, -1), levels[-1], sep = "|") else equations
  column <- sub(":\\d+$", "", names(coef(m)))
  own <- column != names(coef(m))
  cut <- cuts[as.integer(ifelse(own, sub(".*:", "", names(coef(m))), NA))]
  threshold <- column == "(Intercept)" & is.null(equations)
  names <- ifelse(threshold, cut, ifelse(own, paste0(column, "[", cut, "]"), column))
  flip <- ifelse(threshold | !is.null(equations) | identical(options$sign, "+"), 1, -1)
  loglik <- if (data == "housing") sum(d$w * log(rowSums(fitted(m) * depvar(m)))) else logLik(m)
  record(id, data, formula, family, options, names, flip * coef(m), sqrt(diag(vcov(m))), loglik,
         fitted(m), information = "expected", ...)
}
lungs <- "cbind(normal, mild, severe) ~ log(exposure.time)"
partial <- "Sat ~ Infl + cs(Type) + Cont"
for (sign in c("-", "+")) {
  each <- function(family, link, make) {
    shapes <- list(
      parallel = list(homes, TRUE, TRUE), free = list(homes, FALSE, FALSE),
      partial = list(partial, TRUE, FALSE ~ Type))
    options <- c(list(sign = sign), if (!is.null(link)) list(link = link))
    for (shape in names(shapes)) {
      s <- shapes[[shape]]
      from_vglm(paste(family, link, shape, sign), "housing", s[[1]], family,
                c(options, parallel = s[[2]]), make(s[[3]]), freq = "Freq")
    }
    from_vglm(paste(family, link, "counts", sign), "pneumo", lungs, family, options, make(TRUE))
  }
  each("adjacent_category", NULL, function(p) acat(reverse = TRUE, parallel = p))
  for (link in if (sign == "-") c("logit", "probit", "cloglog", "cauchit") else "logit") {
    named <- paste0(link, "link")
    each("cumulative", link, function(p) do.call(cumulative, list(named, parallel = p)))
    each("continuation_ratio", link, function(p) do.call(sratio, list(named, parallel = p)))
  }
}
foods <- c("Fish", "Invertebrate", "Reptile", "Bird", "Other")
for (k in c(1, 3, 5))
  from_vglm(paste("multinomial", foods[k]), "alligators",
            "cbind(Fish, Invertebrate, Reptile, Bird, Other) ~ size + lake", "multinomial",
            list(reference = foods[k]), multinomial(refLevel = k), foods[-k])
from_vglm("multinomial Medium", "housing", homes, "multinomial", list(reference = "Medium"),
          multinomial(refLevel = 2), c("Low", "High"), freq = "Freq")
write_json(cases, "ordinal.json", auto_unbox = TRUE, digits = I(10))
