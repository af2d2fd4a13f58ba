"""Time and peak memory of default fits of a corpus, and of ten times as many documents. Argument: an LDA-C file.

The default corpus is the bundled speeches. Each fit runs in a new process.
"""

import resource
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
from scipy import sparse

from stickbreak import datasets, diagnostics, models, posterior, sampling


def replicate_corpus(counts, copy_count):
    """Stack `copy_count` copies of `counts`. Each added copy has a random 10% of its columns permuted, to differ."""
    rng, copies = np.random.default_rng(0), [counts]
    for _ in range(copy_count - 1):
        permutation, is_permuted = np.arange(counts.shape[1]), rng.random(counts.shape[1]) < 0.1
        permutation[is_permuted] = rng.permutation(permutation[is_permuted])
        copies.append(counts[:, permutation])
    return sparse.vstack(copies, format="csr")


def measure_fit(counts, topic_count):
    warnings.simplefilter("ignore", diagnostics.ConvergenceWarning)
    start_time = time.perf_counter()
    model = models.lda(counts, topics=topic_count) if topic_count else models.hdp_lda(counts)
    idata = sampling.sample(model, random_seed=1, progressbar=False)
    diagnostics.waic(idata)
    seconds, peak_memory, draws = (
        time.perf_counter() - start_time,
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
        idata["posterior"],
    )
    posterior.top_words(model, idata), posterior.topic_shares(model, idata)
    return (
        f"{counts.sum():,} tokens, {topic_count or 'HDP'}: {seconds:.0f} s, {peak_memory / 1e6:.2f} GB, "
        f"{2 * draws.sizes['draw'] * draws.attrs['thin']} sweeps, {float(draws['n_clusters'].mean()):.0f} topics, "
        f"summaries {time.perf_counter() - start_time - seconds:.1f} s\n{diagnostics.convergence(idata).summary()}"
    )


def main():
    texts = datasets.load("state_of_the_union")["text"]
    counts = datasets.read_ldac(sys.argv[1]).counts if sys.argv[1:] else models.prepare_corpus(texts).counts
    measure_fit(counts[:5], None)
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for copy_count, topic_count in ((1, 20), (1, 100), (1, None), (10, 20), (10, None)):
            print(pool.submit(measure_fit, replicate_corpus(counts, copy_count), topic_count).result(), flush=True)


if __name__ == "__main__":
    main()
