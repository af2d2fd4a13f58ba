"""Time to tomotopy's held-out perplexity, with gensim for reference. Arguments: LDA-C files.

The default is the bundled speeches. All libraries are scored by the same code, on the same 15% of documents.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import tomotopy
from scipy import sparse

from baselines import runners
from stickbreak import datasets, models, posterior, sampling

TOPIC_COUNTS = 20, 100, None
SWEEP_BUDGETS = 20, 40, 60, 100, 140, 200, 300, 400, 600, 1_000, 1_500, 2_000
STATE_COUNT = 10


def split_documents(counts):
    """Return training and test counts, with about 15% of documents held out and only the training vocabulary."""
    is_test = np.random.default_rng(0).random(counts.shape[0]) < 0.15
    in_vocabulary = counts[~is_test].sum(axis=0) > 0
    return counts[~is_test][:, in_vocabulary], counts[is_test][:, in_vocabulary]


def compute_perplexity(topics, concentrations, test):
    return posterior.completion_perplexity(topics / topics.sum(axis=1, keepdims=True), concentrations, test).value


def compute_best_perplexity(topics, proportions, test):
    """Return the lowest perplexity over several total concentrations, since a baseline HDP's own predicts poorly."""
    return min(compute_perplexity(topics, total * proportions / proportions.sum(), test) for total in (0.1, 1, 5, 20))


def run_tomotopy(train, test, topic_count, workers):
    """Return seconds, sweep count, and the perplexities of the last state and of the mean of ten late states."""
    model = tomotopy.LDAModel(k=topic_count, seed=1) if topic_count else tomotopy.HDPModel(initial_k=50, seed=1)
    for row in range(train.shape[0]):
        model.add_doc([str(word) for word in np.repeat(train[[row]].indices, train[[row]].data)])
    sweep_count, seconds, states = 1_000 if topic_count else 300, 0.0, []
    for step_sweeps in (sweep_count // 2, *[sweep_count // 2 // STATE_COUNT] * STATE_COUNT):
        start_time = time.perf_counter()
        model.train(step_sweeps, workers=workers)
        seconds += time.perf_counter() - start_time
        active_topics = [k for k in range(model.k) if topic_count or model.is_live_topic(k)]
        states.append(
            np.array([model.get_topic_word_dist(k) for k in active_topics], float)[
                :, np.argsort(np.int64(list(model.used_vocabs)))
            ]
        )
    if not topic_count:
        return (
            seconds,
            sweep_count,
            compute_best_perplexity(states[-1], np.array(model.get_count_by_topics())[active_topics], test),
            np.nan,
        )
    return (
        seconds,
        sweep_count,
        compute_perplexity(states[-1], model.alpha, test),
        compute_perplexity(np.mean(states[1:], axis=0), model.alpha, test),
    )


def run_gensim(train, test, topic_count):
    with tempfile.TemporaryDirectory() as directory:
        sparse.save_npz(Path(directory) / "counts.npz", train)
        runners.run_program(
            ["python", runners.BASELINES_DIRECTORY / "gensim_topics.py", directory, str(topic_count or 0)], directory
        )
        with np.load(Path(directory) / "fit.npz") as fit:
            return float(fit["seconds"]), (compute_perplexity if topic_count else compute_best_perplexity)(
                fit["topics"], fit["concentrations"], test
            )


def run_stickbreak(train, test, topic_count, cores, sweep_count):
    """Time model construction and sampling, with one chain per core.

    Return the seconds, the tokens per second, and the perplexities of all draws and of the last draw.
    """
    start_time = time.perf_counter()
    model = models.lda(train, topics=topic_count) if topic_count else models.hdp_lda(train)
    options = {"chains": cores, "cores": cores, "max_sweeps": sweep_count, "extend": False, "progressbar": False}
    idata = sampling.sample(model, draws=STATE_COUNT, random_seed=1, **options)
    seconds, token_rate = (
        time.perf_counter() - start_time,
        cores * sweep_count * train.sum() / idata["posterior"].attrs["sampling_time"],
    )
    last_draw = idata.isel(chain=[0], draw=[-1], missing_dims="ignore")
    return seconds, token_rate, *(posterior.perplexity(model, fit, test).value for fit in (idata, last_draw))


def compare_with_tomotopy(train, test, topic_count, cores):
    seconds, sweep_count, last_target, mean_target = run_tomotopy(train, test, topic_count, cores)
    row = {
        "tomotopy": last_target,
        "seconds": seconds,
        "Mtokens/s": sweep_count * train.sum() / seconds / 1e6,
        "mean of states": mean_target,
    }
    time_ratios = {}
    for sweep_count in SWEEP_BUDGETS:
        elapsed, token_rate, fit_perplexity, draw_perplexity = run_stickbreak(
            train, test, topic_count, cores, sweep_count
        )
        for name, is_met in (
            ("time to it", fit_perplexity <= last_target),
            ("to the mean", fit_perplexity <= mean_target),
            ("by one draw", draw_perplexity <= last_target),
        ):
            if is_met:
                time_ratios.setdefault(name, elapsed / seconds)
        if elapsed > seconds / 2 or len(time_ratios) == 2 + bool(topic_count):
            break
    return row | time_ratios | {"our Mtokens/s": token_rate / 1e6, "our last": fit_perplexity}


def main():
    corpora = {Path(path).name: datasets.read_ldac(path).counts for path in sys.argv[1:]}
    corpora = corpora or {"speeches": models.prepare_corpus(datasets.load("state_of_the_union")["text"]).counts}
    run_stickbreak(*split_documents(datasets.simulate_topics(random_seed=0).counts), None, 1, 20)
    for name, counts in corpora.items():
        (train, test), rows = split_documents(counts), {}
        for topic_count in TOPIC_COUNTS:
            for cores in (1, os.process_cpu_count()):
                rows[topic_count or "HDP", cores] = compare_with_tomotopy(train, test, topic_count, cores)
            rows[topic_count or "HDP", 1] |= dict(
                zip(("gensim seconds", "gensim"), run_gensim(train, test, topic_count), strict=True)
            )
        print(f"\n{name}: {train.sum():,} tokens. stickbreak's times are fractions of tomotopy's.")
        print(pd.DataFrame(rows).T.rename_axis(["topics", "threads"]).round(2).to_string(), flush=True)


if __name__ == "__main__":
    main()
