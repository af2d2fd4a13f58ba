"""The choice of a low-rank Gaussian process's features. A wave is a product of cosines, as (term, order) pairs."""

from itertools import combinations, product

import numpy as np

from stickbreak.models.inputs.interactions import Interaction

MAX_PRODUCT_ORDER = 12
MAX_INTERACTION_ORDER = 4
MAX_FIRST_ORDER_WAVE_COUNT = 800

type Wave = tuple[tuple[int, int], ...]


def select_lowest_frequencies(
    max_orders: np.ndarray, term_columns: np.ndarray, wave_count: int, max_reserved_order: int
) -> list[Wave]:
    """Return the constant and about `wave_count` waves of one or two terms, those of lowest frequency.

    Products are included if the pairs of terms are at most half of `wave_count`. The other half is reserved for
    single terms, with up to `max_reserved_order` waves each.
    """
    orders = [range(1, max_order + 1) for max_order in max_orders]
    pairs = [(a, b) for a, b in combinations(range(len(orders)), 2) if term_columns[a] != term_columns[b]]
    waves: list[Wave] = [((term, order),) for term in range(len(orders)) for order in orders[term]]
    for a, b in pairs if len(pairs) <= wave_count / 2 else []:
        pair_orders = product(orders[a][:MAX_PRODUCT_ORDER], orders[b][:MAX_PRODUCT_ORDER])
        waves += [((a, first), (b, second)) for first, second in pair_orders]
    frequencies = sorted(map(_compute_squared_frequency, waves))
    limit = max(frequencies[wave_count], 2) if len(waves) > wave_count else np.inf
    reserved_order = min((wave_count - 1) // 2 // max(int((max_orders > 1).sum()), 1), max_reserved_order)
    return [
        (),
        *(
            wave
            for wave in waves
            if _compute_squared_frequency(wave) < limit or (len(wave) == 1 and wave[0][1] <= reserved_order)
        ),
    ]


def add_interaction_waves(
    waves: list[Wave],
    interactions: list[Interaction],
    max_orders: np.ndarray,
    term_columns: np.ndarray,
    wave_count: int,
) -> list[Wave]:
    """Extend `waves` by the first-order waves of `interactions`, and by up to `wave_count` / 2 of higher order."""
    first_order: list[Wave] = []
    higher_order: list[tuple[int, Wave]] = []
    for rank, interaction in enumerate(interactions):
        for terms in product(*(np.flatnonzero(term_columns == column).tolist() for column in interaction)):
            for orders in product(*(range(1, min(max_orders[term], MAX_INTERACTION_ORDER) + 1) for term in terms)):
                wave, excess = tuple(zip(terms, orders, strict=True)), sum(orders) - len(orders)
                if not excess:
                    first_order.append(wave)
                elif excess < MAX_INTERACTION_ORDER:
                    higher_order.append((excess * (rank + 1), wave))
    new_waves = [wave for _, wave in sorted(higher_order) if wave not in waves][: wave_count // 2]
    return list(dict.fromkeys([*waves, *first_order[:MAX_FIRST_ORDER_WAVE_COUNT], *new_waves]))


def _compute_squared_frequency(wave: Wave) -> int:
    return sum(order**2 for _, order in wave)
