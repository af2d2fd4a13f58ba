# The benchmark model in NIMBLE. Arguments: a folder that holds y.txt, each chain's sweeps and warm-up, and a seed.
suppressMessages(library(nimble))
arguments <- commandArgs(trailingOnly = TRUE)
folder <- arguments[1]
sweeps <- as.integer(arguments[2])
warm_up <- as.integer(arguments[3])
set.seed(as.integer(arguments[4]))
y <- scan(file.path(folder, "y.txt"), quiet = TRUE)
n <- length(y)

code <- nimbleCode({
  label[1:n] ~ dCRP(1, size = n)
  for (k in 1:25) {
    variance[k] ~ dinvgamma(2, scale = 0.2)
    mu[k] ~ dnorm(0, var = variance[k] / 0.1)
  }
  for (i in 1:n) y[i] ~ dnorm(mu[label[i]], var = variance[label[i]])
})
inits <- list(label = sample(5, n, replace = TRUE), mu = rnorm(25), variance = rep(0.5, 25))
model <- nimbleModel(code, constants = list(n = n), data = list(y = y), inits = inits)
compileNimble(model)
mcmc <- compileNimble(buildMCMC(configureMCMC(model, monitors = "label")), project = model)

seconds <- 0
counts <- sapply(1:4, function(chain) {
  spent <- system.time(mcmc$run(sweeps, nburnin = warm_up, progressBar = FALSE))
  seconds <<- seconds + spent[["user.self"]] + spent[["sys.self"]]
  apply(as.matrix(mcmc$mvSamples), 1, function(labels) length(unique(labels)))
})
write.table(counts, file.path(folder, "counts.txt"), row.names = FALSE, col.names = FALSE)
write(seconds, file.path(folder, "seconds.txt"))
