"""Fit a gensim topic model. Arguments: a directory, and the number of topics or 0 for the HDP.

Reads ``counts.npz`` and writes ``fit.npz`` in the directory. PyPI has no gensim for Python 3.14, so this runs in the
baselines' environment, from conda-forge.
"""

import sys
import time
from pathlib import Path

import numpy as np
from gensim.matutils import Sparse2Corpus
from gensim.models import HdpModel, LdaModel
from scipy import sparse

directory, topic_count = Path(sys.argv[1]), int(sys.argv[2])
train = sparse.load_npz(directory / "counts.npz")
corpus, vocabulary = (
    list(Sparse2Corpus(train, documents_columns=False)),
    {index: str(index) for index in range(train.shape[1])},
)
start_time = time.perf_counter()
if topic_count:
    model = LdaModel(corpus, topic_count, vocabulary, passes=10, alpha="auto", eval_every=None, random_state=1)
else:
    model = HdpModel(corpus, vocabulary, max_chunks=40, random_state=1)
seconds, concentrations = (
    time.perf_counter() - start_time,
    model.alpha if topic_count else model.hdp_to_lda()[0] + 1e-12,
)
np.savez(directory / "fit.npz", seconds=seconds, topics=model.get_topics().astype(float), concentrations=concentrations)
