"""Conversion of a count matrix, or a column of text, to the tokens that a topic model observes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from stickbreak.models.inputs.tokenization import is_stop_word, split_words
from stickbreak.models.inputs.validation import Column, as_column, reject_rows

type Corpus = Any
"""A documents-by-words matrix or table of counts, a column of text, or the result of `datasets.read_ldac`."""

MAX_TOKENS = 20_000_000
MAX_CHARACTERS = 300_000_000
MIN_DOCUMENTS_FOR_PRUNING = 20
"""In raw text with at least this many documents, a word that occurs in only one is removed."""


@dataclass(frozen=True)
class Words:
    """Validated counts, with the labels of their rows and columns. Columns without names are numbered."""

    counts: sparse.csr_array
    documents: pd.Index
    vocabulary: pd.Index
    unseen: int = 0
    """The number of out-of-vocabulary tokens that were removed."""

    @property
    def n_tokens(self) -> int:
        """The number of words in all documents together."""
        return int(self.counts.sum())

    @property
    def named(self) -> bool:
        """Whether the columns have names."""
        return not pd.api.types.is_integer_dtype(self.vocabulary)

    @property
    def coords(self) -> dict[str, Any]:
        """The model's dimensions for documents and words."""
        return {"document": self.documents, "word": self.vocabulary}

    def tokens(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each token's document index and word index, sorted by document and then by word."""
        documents = np.repeat(np.arange(len(self.documents), dtype=np.int32), self.counts.sum(axis=1))
        return documents, np.repeat(self.counts.indices.astype(np.int32), self.counts.data)


def prepare_corpus(corpus: Corpus, vocabulary: Column | None = None) -> Words:
    """Validate `corpus` for fitting, and return its counts.

    Raw text is converted to lower case and split into words of two or more characters. Unless `vocabulary` lists the
    words to count, English function words, numbers and words of a single document are then removed.
    """
    if _is_text(corpus):
        words = _count_words(corpus, None if vocabulary is None else _parse_vocabulary(vocabulary))
    else:
        words = _parse_counts(corpus, vocabulary)
    if words.n_tokens < 2 or len(words.vocabulary) < 2:
        raise ValueError(
            f"corpus has {words.n_tokens} tokens of {len(words.vocabulary)} distinct words, and needs two of each."
        )
    return words


def align_corpus(corpus: Corpus, fitted_words: pd.Index, vocabulary: Column | None = None) -> Words:
    """Validate new documents, and return their counts of `fitted_words`. Named columns are matched by name."""
    has_names = not pd.api.types.is_integer_dtype(fitted_words)
    if _is_text(corpus):
        if not has_names:
            raise ValueError(
                "corpus is text, but the model's words have no names. Pass counts, or fit with vocabulary=."
            )
        return _count_words(corpus, fitted_words)
    words = _parse_counts(corpus, vocabulary)
    if has_names and words.named:
        return _reindex_words(words, fitted_words)
    has_integer_columns = isinstance(corpus, pd.DataFrame) and vocabulary is None and corpus.columns.dtype.kind in "iu"
    if has_integer_columns and (words.named or has_names) and fitted_words.astype(str).str.isdigit().all():
        by_number = _reindex_words(replace(words, vocabulary=words.vocabulary.astype(str)), fitted_words.astype(str))
        return replace(by_number, vocabulary=fitted_words)
    if len(words.vocabulary) != len(fitted_words):
        raise ValueError(
            f"corpus has {len(words.vocabulary):,} columns, and the model has {len(fitted_words):,} words. "
            "Use the same columns, or name both sets with vocabulary=."
        )
    return Words(words.counts, words.documents, fitted_words)


def _is_text(corpus: Corpus) -> bool:
    if isinstance(corpus, str):
        raise ValueError(f"corpus is the single text {corpus[:30]!r}. Pass a list of documents, or a count matrix.")
    if sparse.issparse(corpus) or hasattr(corpus, "vocabulary") or not hasattr(corpus, "__len__"):
        return False
    if hasattr(corpus, "columns"):
        corpus = corpus[corpus.columns[0]] if len(corpus.columns) == 1 else ()
    return getattr(corpus, "ndim", 1) == 1 and any(isinstance(document, str) for document in corpus)


def _parse_vocabulary(vocabulary: Column) -> pd.Index:
    if isinstance(vocabulary, dict):  # A vectoriser's vocabulary_ maps words to columns, in no order.
        if sorted(vocabulary.values(), key=str) != sorted(range(len(vocabulary)), key=str):
            raise ValueError("vocabulary must be a list of words, or a dict from words to their columns' numbers.")
        vocabulary = sorted(vocabulary, key=vocabulary.__getitem__)
    column = as_column("vocabulary", vocabulary)
    reject_rows("vocabulary", column, column.isna(), "missing values", "Read the words with keep_default_na=False.")
    names = column.astype(str).str.normalize("NFC")
    reject_rows("vocabulary", names, names.duplicated(), "repeated words", "Name each column once.")
    return pd.Index(names.to_numpy(), name="word")


def _parse_counts(corpus: Corpus, vocabulary: Column | None) -> Words:
    if isinstance(corpus, Words) and vocabulary is None:
        return corpus
    documents = corpus.index if isinstance(corpus, pd.DataFrame) else None
    if hasattr(corpus, "columns"):
        if vocabulary is None and list(corpus.columns) != list(range(len(corpus.columns))):
            vocabulary = list(corpus.columns)
        all_sparse = isinstance(corpus, pd.DataFrame) and hasattr(corpus, "sparse")
        corpus = corpus.sparse.to_coo() if all_sparse else corpus.to_numpy()
    elif hasattr(corpus, "vocabulary"):
        corpus, vocabulary = corpus.counts, corpus.vocabulary if vocabulary is None else vocabulary
    try:
        counts = _convert_to_floats(corpus)
        n_documents, n_words = counts.shape
    except TypeError, ValueError:
        raise ValueError("corpus must be a documents-by-words matrix of numbers, or one column of text.") from None
    names = pd.RangeIndex(n_words, name="word") if vocabulary is None else _parse_vocabulary(vocabulary)
    if len(names) != n_words:
        raise ValueError(
            f"vocabulary has {len(names):,} words, but corpus has {n_words:,} columns. Documents are rows."
        )
    return _validate_counts(counts, pd.RangeIndex(n_documents) if documents is None else documents, names)


def _convert_to_floats(counts: Any) -> sparse.csr_array:
    """Return `counts` as sparse floats. Duplicate entries are summed after the conversion, and masked ones are NaN."""
    if not sparse.issparse(counts):
        return sparse.csr_array(
            np.where(counts.mask, np.nan, counts) if np.ma.is_masked(counts) else np.asarray(counts), dtype=float
        )
    entries = counts.tocoo()
    return sparse.csr_array((entries.data.astype(float), entries.coords), entries.shape)


def _validate_counts(counts: sparse.csr_array, documents: pd.Index, names: pd.Index) -> Words:
    counts.sum_duplicates()
    if not len(documents):
        raise ValueError("corpus has no documents.")
    if len(
        invalid := np.flatnonzero(
            ~(np.isfinite(counts.data) & (counts.data >= 0) & (counts.data == counts.data.round()))
        )
    ):
        row, word = (
            documents[np.searchsorted(counts.indptr, invalid[0], "right") - 1],
            names[counts.indices[invalid[0]]],
        )
        raise ValueError(
            f"corpus has {len(invalid):,} values that are not counts, the first being {counts.data[invalid[0]]:g} "
            f"in document {row}, word {word!s:.30}. Pass whole numbers of at least zero, not weights such as tf-idf."
        )
    if (total := counts.sum()) > MAX_TOKENS:
        raise ValueError(f"corpus has {total:,.0f} tokens and the limit is {MAX_TOKENS:,}. Use a sample of documents.")
    counts.eliminate_zeros()
    labels = (
        documents.map(lambda levels: ", ".join(map(str, levels))) if isinstance(documents, pd.MultiIndex) else documents
    )
    return Words(counts.astype(np.int32), labels.rename("document"), names)


def _count_words(corpus: Corpus, vocabulary: pd.Index | None) -> Words:
    from sklearn.feature_extraction.text import CountVectorizer

    texts = as_column("corpus", corpus)
    is_not_text = ~texts.astype(object).map(lambda text: isinstance(text, str))
    reject_rows("corpus", texts, is_not_text, "values that are not text", "For an empty document, pass ''.")
    if (character_count := texts.astype(str).str.len().sum()) > MAX_CHARACTERS:
        raise ValueError(
            f"corpus has {character_count:,} characters and the limit is {MAX_CHARACTERS:,}. Use a sample of it."
        )
    vectorizer = CountVectorizer(analyzer=split_words)
    if not any(map(vectorizer.analyzer, texts)):  # CountVectorizer raises on an empty vocabulary.
        counts, corpus_words = sparse.csr_array((len(texts), 0)), pd.Index([], dtype=str)
    else:
        counts, corpus_words = (
            sparse.csr_array(vectorizer.fit_transform(texts)),
            pd.Index(vectorizer.get_feature_names_out()),
        )
    words = Words(counts, texts.index, corpus_words)
    if vocabulary is None:
        is_frequent = (counts > 0).sum(axis=0) > (len(texts) >= MIN_DOCUMENTS_FOR_PRUNING)
        vocabulary = corpus_words[is_frequent & ~np.array([is_stop_word(word) for word in corpus_words], bool)]
    elif len(invalid_words := [word for word in vocabulary if vectorizer.analyzer(word) != [word]]) > 0.05 * len(
        vocabulary
    ):
        raise ValueError(
            f"corpus is text, but {len(invalid_words):,} words of the vocabulary, such as {invalid_words[0][:30]!r}, "
            "are not single words in lower case. Pass counts from the vectoriser that made the vocabulary."
        )
    return _reindex_words(words, vocabulary.rename("word"))


def _reindex_words(words: Words, vocabulary: pd.Index) -> Words:
    """Return `words` with the columns of `vocabulary`, and count the tokens of other words as ``unseen``."""
    entries = words.counts.tocoo()
    indices = vocabulary.get_indexer(words.vocabulary)[entries.col]
    is_in_vocabulary, shape = indices >= 0, (len(words.documents), len(vocabulary))
    counts = sparse.csr_array(
        (entries.data[is_in_vocabulary], (entries.row[is_in_vocabulary], indices[is_in_vocabulary])), shape
    )
    return replace(
        _validate_counts(counts, words.documents, vocabulary), unseen=int(entries.data[~is_in_vocabulary].sum())
    )
