# Fits a workload in an R package at its default stopping rule, and prints the fit's seconds and log-likelihood.
# usage: Rscript peers.R PEER FOLDER [MOST_ITERATIONS | whole]
# With "whole", GDINA goes on to write standard errors, profiles and accuracy.
arguments <- commandArgs(TRUE)
peer <- arguments[1]
responses <- read.csv(file.path(arguments[2], "responses.csv"))
q <- as.matrix(read.csv(file.path(arguments[2], "q.csv"), row.names = "item"))
scores <- responses[rownames(q)]
whole <- identical(arguments[3], "whole")
iterations <- if (is.na(arguments[3]) || whole) 2000 else as.integer(arguments[3])

fit_cdm <- function() {
  levels <- sapply(colnames(q), function(skill) c(-1, 1), simplify = FALSE)
  weights <- if ("weight" %in% names(responses)) responses$weight else rep(1, nrow(scores))
  # CDM takes a layer of Q for each score above 0, multiplied by that score.
  layers <- q %o% seq_len(max(scores, na.rm = TRUE))
  fit <- CDM::gdm(scores, theta.k = levels, irtmodel = "2PL", Qmatrix = layers, skillspace = "full",
                  group = responses$group, weights = weights / mean(weights), maxiter = iterations, progress = FALSE)
  fit$deviance / -2
}
fit_gdina <- function(model) {
  gdina_fit <<- GDINA::GDINA(scores, q, model = model, verbose = 0, control = list(nstarts = 1, maxitr = iterations))
  logLik(gdina_fit)
}
write_results <- function() {
  file <- function(name) file.path(tempdir(), name)
  capture.output(coef(gdina_fit, "delta", withSE = TRUE), file = file("items.txt"))
  examinees <- cbind(GDINA::personparm(gdina_fit, "MAP"), GDINA::personparm(gdina_fit, "mp"))
  write.csv(examinees, file("examinees.csv"))
  capture.output(GDINA::CA(gdina_fit), file = file("accuracy.txt"))
}
fit_mirt <- function() {
  model <- mirt::mirt.model(q, COV = diag(ncol(q)) == 0)
  technical <- list(theta_lim = c(-4, 4), NCYCLES = iterations)
  mirt::extract.mirt(mirt::mirt(scores, model, quadpts = 15, technical = technical, verbose = FALSE), "logLik")
}
fit_tam <- function() {
  covariates <- as.matrix(responses[grep("^x", names(responses))])
  control <- list(nodes = seq(-6, 6, length.out = 61), maxiter = iterations)
  TAM::tam.mml.2pl(scores, Y = covariates, control = control, verbose = FALSE)$deviance / -2
}

# Loading the package is no part of the fit.
package <- c(cdm = "CDM", gdina = "GDINA", mirt = "mirt", tam = "TAM")[[sub("_.*", "", peer)]]
invisible(suppressMessages(loadNamespace(package)))
begun <- proc.time()[["elapsed"]]
log_likelihood <- switch(peer,
  cdm_gdm = fit_cdm(),
  gdina_llm = fit_gdina("LLM"),
  gdina_dina = fit_gdina("DINA"),
  gdina_gdina = fit_gdina("GDINA"),
  tam_regression = fit_tam(),
  mirt = fit_mirt()
)
seconds <- proc.time()[["elapsed"]] - begun
if (whole) write_results()
cat(sprintf('\n{"peer": "%s %s", "seconds": %.3f, "log_likelihood": %.3f}\n',
            package, packageVersion(package), seconds, as.numeric(log_likelihood)))
