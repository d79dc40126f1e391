# GDINA's suggestions for a Q-matrix, at its defaults: a line for each method, with its seconds and the entries by row.
# usage: Rscript selection.R FOLDER
folder <- commandArgs(TRUE)[1]
responses <- read.csv(file.path(folder, "responses.csv"), header = FALSE)
q <- as.matrix(read.csv(file.path(folder, "q.csv"), header = FALSE))
cpu <- function(timing) timing[["user.self"]] + timing[["sys.self"]]
fitting <- system.time(fit <- GDINA::GDINA(responses, q, verbose = 0))
methods <- list(
  stepwise = list(method = "wald"),
  PVAF = list(method = "PVAF"),
  `PVAF iterated` = list(method = "PVAF", iter = "test")
)
for (name in names(methods)) {
  validating <- system.time(capture.output(found <- do.call(GDINA::Qval, c(list(fit), methods[[name]]))))
  cat(name, cpu(fitting) + cpu(validating), t(as.matrix(found$sug.Q)), sep = ",")
  cat("\n")
}
