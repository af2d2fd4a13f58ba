# Runs model.bug in NIMBLE. Arguments: a folder of inputs, each chain's sweeps and warm-up, a seed, and the nodes to keep.
suppressMessages(library(nimble))
arguments <- commandArgs(trailingOnly = TRUE)
setwd(arguments[1])
set.seed(as.integer(arguments[4]))
read <- function(file) {
  values <- new.env()
  sys.source(file, values)
  as.list(values)
}
constants <- read("data.R")
data <- constants[intersect(names(constants), c("response", "kappas", "widths"))]
code <- parse(text = c("{", readLines("model.bug"), "}"))[[1]]
model <- nimbleModel(code, constants[setdiff(names(constants), names(data))], data, read("start0.R"), calculate = FALSE)
compiled <- compileNimble(model)
# Nothing behind a table of Dirichlet weights is conjugate, and NIMBLE's search for that does not end.
nodes <- model$getNodeNames(stochOnly = TRUE, includeData = FALSE)
behind <- grepl("^(boosted_gamma|exp_draw|common_sticks|alpha|pi)(\\[|$)", nodes) & any(grepl("^boosted_gamma", nodes))
samplers <- configureMCMC(model, nodes = nodes[!behind], monitors = arguments[-(1:4)])
if (any(behind)) samplers$addDefaultSampler(nodes = nodes[behind], useConjugacy = FALSE)
mcmc <- compileNimble(buildMCMC(samplers), project = model)

seconds <- 0
for (chain in 0:3) {
  compiled$setInits(read(sprintf("start%d.R", chain)))
  spent <- system.time(mcmc$run(as.integer(arguments[2]), nburnin = as.integer(arguments[3]), progressBar = FALSE))
  seconds <- seconds + spent[["user.self"]] + spent[["sys.self"]]
  write.csv(as.matrix(mcmc$mvSamples), sprintf("chain%d.csv", chain), row.names = FALSE)
}
write(seconds, "seconds.txt")
