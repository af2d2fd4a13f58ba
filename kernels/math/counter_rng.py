"""Counter-based uniform variates for loops over rows.

One call to NumPy's generator per row would cost as much as the row's densities, and cannot be vectorized. A loop
therefore draws one key from the generator, and hashes it with each position by SplitMix64: Steele, Lea and Flood
(2014), OOPSLA.
"""

from typing import Any

import numpy as np
from numpy.random import Generator

from stickbreak.kernels.jit.decorators import inlined

SPLITMIX_INCREMENT, SPLITMIX_MULTIPLIER_1, SPLITMIX_MULTIPLIER_2 = (
    np.uint64(0x9E3779B97F4A7C15),
    np.uint64(0xBF58476D1CE4E5B9),
    np.uint64(0x94D049BB133111EB),
)


@inlined
def sample_stream_key(rng: Generator) -> Any:
    """Draw the key of a new stream."""
    return np.uint64(rng.random() * 2.0**53)


@inlined
def get_stream_uniform(key: Any, position: int) -> float:
    """Return the uniform variate in [0, 1) at `position` of stream `key`."""
    bits = key + SPLITMIX_INCREMENT * np.uint64(position)
    bits = (bits ^ (bits >> np.uint64(30))) * SPLITMIX_MULTIPLIER_1
    bits = (bits ^ (bits >> np.uint64(27))) * SPLITMIX_MULTIPLIER_2
    return np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53
