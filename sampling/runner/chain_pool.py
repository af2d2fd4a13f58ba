"""Running chains on threads, in segments short enough for a progress bar and Ctrl-C."""

import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from dataclasses import dataclass

import numpy as np

from stickbreak.compiler.model_spec import ModelState
from stickbreak.kernels.sweep import Trace
from stickbreak.sampling.chains.mixture import BaseChain


@dataclass(frozen=True)
class Round:
    """A trace that records every `thin`-th sweep.

    `completed_sweeps` counts each chain's sweeps from the start of the trace, so it is negative in warm-up.
    """

    trace: Trace
    thin: int
    completed_sweeps: list[int]

    @property
    def draw_count(self) -> int:
        """The number of draws that every chain has recorded."""
        return max(min(self.completed_sweeps), 0) // self.thin

    def get_chain_trace(self, chain_index: int) -> Trace:
        """Return a view of one chain's part of the trace."""
        return Trace._make(part[chain_index] for part in self.trace)


class ChainPool:
    """Chains, and the round that they fill. `total_sweeps` and `elapsed_seconds` accumulate over all rounds.

    A completed round stays intact until the next one is complete, so that an interrupt cannot lose it.
    """

    def __init__(
        self,
        chains: list[BaseChain],
        draw_count: int,
        label_count: int,
        cores: int,
        segment_length: int,
        dtype: type = np.int32,
    ) -> None:
        self.chains, self.draw_count, self.cores, self.segment_length = chains, draw_count, cores, segment_length
        state_size = sum(part.size for part in chains[0].state)
        trace = Trace(
            np.empty((len(chains), draw_count, state_size)), np.empty((len(chains), draw_count, label_count), dtype)
        )
        self.current_round = Round(trace, 1, [0] * len(chains))
        self.previous_round: Round | None = None
        self.total_sweeps, self.elapsed_seconds = 0, 0.0

    @property
    def thin(self) -> int:
        """The number of sweeps per draw in the current round."""
        return self.current_round.thin

    def compile_sweep(self) -> None:
        """Compile the sweep, or load it from the cache."""
        self.chains[0].advance(self.current_round.get_chain_trace(0), 0, 0, 1)

    def start_first_round(self, thin: int, warmup_sweeps: int) -> None:
        """Start a round that fills the trace after `warmup_sweeps` sweeps."""
        self.current_round = Round(self.current_round.trace, thin, [-warmup_sweeps] * len(self.chains))

    def start_next_round(self, thin: int, reused_fraction: float) -> None:
        """Start a round with a larger `thin`, from the latest `reused_fraction` of the draws, thinned to match."""
        step, source = thin / self.thin, self.current_round.trace
        indices = (
            self.draw_count
            - 1
            - np.round(step * np.arange(int(reused_fraction * self.draw_count / step))[::-1]).astype(int)
        )
        trace = Trace._make(map(np.empty_like, source))
        for source_part, part in zip(source, trace, strict=True):
            for chain_index in range(len(self.chains)):
                part[chain_index, : len(indices)] = source_part[chain_index, indices]
        self.previous_round = self.current_round
        self.current_round = Round(trace, thin, [len(indices) * thin] * len(self.chains))

    def fill_trace(self, report_progress: Callable[[float], None]) -> None:
        """Run until the trace is full, passing the completed fraction to `report_progress`."""
        completed_sweeps = self.current_round.completed_sweeps
        start, end, start_time = (
            completed_sweeps[0],
            self.draw_count * self.thin,
            time.perf_counter() - self.elapsed_seconds,
        )
        self.total_sweeps += end - start
        with ThreadPoolExecutor(self.cores) as pool:
            pending = {pool.submit(self._run_segment, chain_index) for chain_index in range(len(self.chains))}
            while pending:
                done, pending = wait(pending, return_when=FIRST_COMPLETED)
                pending |= {
                    pool.submit(self._run_segment, future.result())
                    for future in done
                    if completed_sweeps[future.result()] < end
                }
                self.elapsed_seconds = time.perf_counter() - start_time
                report_progress((float(np.mean(completed_sweeps)) - start) / (end - start))
        self.previous_round = None

    def restore_longest_round(self) -> None:
        """After an interrupt, revert to the previous round unless the current one's draws span more sweeps."""
        previous, current = self.previous_round, self.current_round
        if previous and previous.draw_count * previous.thin >= current.draw_count * current.thin:
            self.current_round = previous

    def get_completed_draws(self) -> tuple[ModelState, np.ndarray]:
        """Return the states and labels of the draws that every chain has completed: chains by draws."""
        draw_count = self.current_round.draw_count
        states, labels = (part[:, :draw_count] for part in self.current_round.trace)
        return self.chains[0].unpack_states(states), labels

    def _run_segment(self, chain_index: int) -> int:
        current = self.current_round
        start = current.completed_sweeps[chain_index]
        stop = min(start + self.segment_length, self.draw_count * current.thin)
        self.chains[chain_index].advance(current.get_chain_trace(chain_index), start, stop, current.thin)
        current.completed_sweeps[chain_index] = stop
        return chain_index
