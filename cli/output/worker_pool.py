"""Worker processes that render the report while the main process samples."""

import signal
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from contextlib import suppress
from multiprocessing import get_context
from typing import Any, Self

from stickbreak.cli.main import import_and_freeze

MAX_PENDING_BYTES = 1e9
"""The maximum total size of the fits in pending tasks."""


class WorkerPool:
    """Runs named tasks in `process_count` worker processes.

    A task runs in the main process instead if it would exceed `MAX_PENDING_BYTES`, fails in its worker, or has not
    started when the results are collected.
    """

    def __init__(self, process_count: int) -> None:
        self.executor = (
            ProcessPoolExecutor(
                process_count, get_context("spawn"), import_and_freeze, ("stickbreak.cli.output.rendering",)
            )
            if process_count
            else None
        )
        self.pending_tasks, self.task_results = dict[str, tuple[Callable[[], Any], Future, int]](), dict[str, Any]()
        self.process_count = process_count

    def __enter__(self) -> Self:
        if self.executor:
            # Workers inherit the ignored SIGINT, so they print no traceback on Ctrl-C.
            handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
            try:
                for _ in range(self.process_count):
                    self.executor.submit(int)
            finally:
                signal.signal(signal.SIGINT, handler)
        return self

    def __exit__(self, *_: Any) -> None:
        if self.executor:
            self.executor.terminate_workers()

    def submit_task(self, name: str, task: Callable[[], Any], byte_count: int) -> None:
        """Submit `task`, whose arguments occupy `byte_count` bytes."""
        for finished_name in [task_name for task_name, (_, future, _) in self.pending_tasks.items() if future.done()]:
            self._finish_task(finished_name)
        if (
            self.executor
            and byte_count + sum(task_bytes for *_, task_bytes in self.pending_tasks.values()) <= MAX_PENDING_BYTES
        ):
            with suppress(BrokenExecutor):
                self.pending_tasks[name] = task, self.executor.submit(task), byte_count
        if name not in self.pending_tasks:
            self.task_results[name] = task()

    def collect_results(self) -> dict[str, Any]:
        """Finish all tasks and return their results. Workers start at the first task, this process at the last."""
        for name in [*self.pending_tasks][::-1]:
            self._finish_task(name)
        return self.task_results

    def _finish_task(self, name: str) -> None:
        task, future, _ = self.pending_tasks.pop(name)
        self.task_results[name] = task() if future.cancel() or future.exception() else future.result()
