# Fits the seeded data sets in CDM, mirt and TAM, and writes their figures. See README.md.
# usage: Rscript fit.R DATA_FOLDER OUTPUT_FOLDER
folders <- commandArgs(TRUE)
tables <- list()

read_set <- function(name) {
  all <- read.csv(file.path(folders[1], name, "responses.csv"))
  q <- read.csv(file.path(folders[1], name, "q.csv"))
  all <- all[rowSums(!is.na(all[q$item])) > 0, ]
  list(all = all, x = all[q$item], q = as.matrix(q[-1]), weights = nrow(all) * all$weight / sum(all$weight))
}
add <- function(table, ...) {
  tables[[table]] <<- rbind(tables[[table]], data.frame(..., row.names = NULL))
}
# `options` are those of gdmkit for the same model.
add_fit <- function(fit, data, options, source, log_likelihood, parameters) {
  add("fits", fit, data, options, source, log_likelihood = round(log_likelihood, 4), parameters)
}
add_items <- function(fit, item, parameter, estimate, se = NA) {
  add("items", fit, item, parameter, estimate = round(estimate, 6), se = round(se, 6))
}
add_figure <- function(fit, figure, value) add("figures", fit, figure, value = round(value, 6))
add_examinees <- function(fit, set, column, values) {
  add("examinees", fit, id = set$all$id[1:10], column, value = round(values[1:10], 6))
}

language <- read_set("language")
booklets <- read_set("booklets")
questionnaire <- read_set("questionnaire")
traits <- read_set("traits")

# CDM ------------------------------------------------------------------------------------------------------------

gdina <- function(set, ...) {
  CDM::gdina(set$x, set$q, reduced.skillspace = FALSE, conv.crit = 1e-7, dev.crit = 1e-7, maxit = 5000,
             method = "ML", calc.se = FALSE, progress = FALSE, ...)
}
# Wang's indices of the most probable profile, from CDM's posteriors.
add_classifications <- function(fit, set, result) {
  posterior <- CDM::IRT.posterior(result)
  profiles <- attr(posterior, "theta")
  assigned <- max.col(posterior, "first")
  add_index <- function(target, accuracy, consistency) {
    add("indices", fit, target, accuracy = round(mean(accuracy), 6), consistency = round(mean(consistency), 6))
  }
  add_index("profile", posterior[cbind(seq_along(assigned), assigned)], rowSums(posterior^2))
  for (k in seq_len(ncol(set$q))) {
    p <- drop(posterior %*% profiles[, k])
    add_index(colnames(set$q)[k], ifelse(profiles[assigned, k] == 1, p, 1 - p), p^2 + (1 - p)^2)
    add_examinees(fit, set, paste0(colnames(set$q)[k], "_probability"), p)
  }
}

for (rule in c("DINA", "DINO")) {
  name <- tolower(rule)
  f <- CDM::din(language$x, language$q, rule = rule, conv.crit = 1e-8, dev.crit = 1e-12, progress = FALSE)
  add_fit(name, "language", paste("--model", name), "CDM", f$loglike, sum(f$Npars))
  for (parameter in c("guess", "slip")) add_items(name, names(language$x), parameter, f[[parameter]]$est)
  add_classifications(name, language, f)
  add_figure(name, "srmsr", CDM::modelfit.cor.din(f)$modelfit.stat["SRMSR", ])
}

links <- list(
  gdina = c("GDINA", "identity"), lcdm = c("GDINA", "logit"), acdm = c("ACDM", "identity"),
  llm = c("ACDM", "logit"), rrum = c("ACDM", "log")
)
for (name in names(links)) {
  f <- gdina(language, rule = links[[name]][1], linkfct = links[[name]][2])
  add_fit(name, "language", paste("--model", name), "CDM", f$loglike, f$Npars)
  if (name %in% c("gdina", "llm")) add_classifications(name, language, f)
}

f <- gdina(booklets, rule = "DINA", weights = booklets$weights)
add_fit("dina-weights", "booklets", "--model dina --weight weight", "CDM", f$loglike, f$Npars)
f <- gdina(booklets, rule = "DINA", group = booklets$all$female + 1)
add_fit("dina-groups", "booklets", "--model dina --group female", "CDM", f$loglike, f$Npars)

gdm <- function(set, levels, ...) {
  scored_q <- outer(set$q, seq_len(max(set$x, na.rm = TRUE)))
  CDM::gdm(set$x, theta.k = setNames(rep(list(levels), ncol(set$q)), colnames(set$q)), irtmodel = "2PL",
           Qmatrix = scored_q, skillspace = "full", conv = 1e-7, globconv = 1e-7, maxiter = 5000,
           progress = FALSE, ...)
}
f <- gdm(language, c(-1, 1))
add_fit("gdm", "language", "--model gdm", "CDM", -f$deviance / 2, f$Npars)

# mirt -----------------------------------------------------------------------------------------------------------

control <- list(NCYCLES = 5000, theta_lim = c(-6, 6))
mirt <- function(set, model, ..., quadpts = 61, technical = control) {
  mirt::mirt(set$x, model, quadpts = quadpts, TOL = 1e-7, verbose = FALSE, technical = technical, ...)
}
add_mirt <- function(fit, data, options, f) {
  add_fit(fit, data, options, "mirt", mirt::extract.mirt(f, "logLik"), mirt::extract.mirt(f, "nest"))
}
add_mirt_items <- function(fit, f, names) {
  for (item in colnames(mirt::extract.mirt(f, "data"))) {
    values <- mirt::coef(f, printSE = TRUE)[[item]]
    kept <- intersect(names(names), colnames(values))
    add_items(fit, item, names[kept], values["par", kept], values["SE", kept])
  }
}

f <- mirt(traits, 1, itemtype = "Rasch")
add_mirt("rasch", "traits", "--model rasch --levels=-6:6:61", f)

f <- mirt(traits, 1, itemtype = "2PL", SE = TRUE, SE.type = "crossprod")
add_mirt("2pl", "traits", "--model 2pl --levels=-6:6:61", f)
add_mirt_items("2pl", f, c(a1 = "slope_theta", d = "intercept"))
scores <- mirt::fscores(f, full.scores.SE = TRUE, quadpts = 61)
add_examinees("2pl", traits, "theta_mean", scores[, 1])
add_examinees("2pl", traits, "theta_sd", scores[, 2])
m2 <- mirt::M2(f, quadpts = 61)
add_figure("2pl", c("m2", "df", "srmsr"), c(m2$M2, m2$df, m2$SRMSR))

f <- mirt(traits, mirt::mirt.model(traits$q, COV = diag(2) == 0), quadpts = 31)
add_mirt("2pl-two", "traits", "--model 2pl --levels=-6:6:31", f)

f <- mirt(questionnaire, 1, itemtype = "gpcm")
add_mirt("gpcm", "questionnaire", "--model gpcm --levels=-6:6:61", f)

f <- mirt::multipleGroup(questionnaire$x, 1, group = factor(questionnaire$all$group), itemtype = "gpcm",
                         invariance = c("slopes", "intercepts", "free_means", "free_var"), quadpts = 81,
                         TOL = 1e-7, verbose = FALSE, technical = list(NCYCLES = 5000, theta_lim = c(-8, 8)))
add_mirt("gpcm-groups", "questionnaire", "--model gpcm --levels=-8:8:81 --group group", f)

set.seed(1)
f <- mirt::mdirt(language$x, 2, TOL = 1e-7, verbose = FALSE)
add_mirt("lca", "language", "--model lca --classes 2", f)

# TAM ------------------------------------------------------------------------------------------------------------

control <- list(nodes = seq(-6, 6, length.out = 61), conv = 1e-7, convD = 1e-7, convM = 1e-7, maxiter = 5000)
add_tam <- function(fit, data, options, f) add_fit(fit, data, options, "TAM", -f$deviance / 2, f$ic$np)

f <- TAM::tam.mml(questionnaire$x, irtmodel = "PCM", control = control, verbose = FALSE)
add_tam("pcm", "questionnaire", "--model pcm --levels=-6:6:61", f)
add_examinees("pcm", questionnaire, "theta_mean", f$person$EAP)
add_examinees("pcm", questionnaire, "theta_sd", f$person$SD.EAP)

f <- TAM::tam.mml.2pl(booklets$x, pweights = booklets$weights, control = control, verbose = FALSE)
add_tam("2pl-weights", "booklets", "--model 2pl --levels=-6:6:61 --weight weight", f)
add_items("2pl-weights", names(booklets$x), "slope_theta", f$B[, 2, 1])
add_items("2pl-weights", names(booklets$x), "intercept", f$AXsi[, 2])

for (name in names(tables)) {
  write.csv(tables[[name]], file.path(folders[2], paste0(name, ".csv")), row.names = FALSE, quote = FALSE, na = "")
}
