"""Deferring Ctrl-C to a point at which the draws are consistent and no lock is held."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType


@dataclass
class Interrupt:
    """Whether Ctrl-C has been pressed."""

    is_pending: bool = False

    def raise_if_pending(self) -> None:
        """Raise the deferred `KeyboardInterrupt`, if there is one."""
        if self.is_pending:
            raise KeyboardInterrupt


@contextmanager
def defer_interrupt() -> Iterator[Interrupt]:
    """Record the first `KeyboardInterrupt` of the SIGINT handler instead of raising it. A second one is raised."""
    interrupt, handler = Interrupt(), signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield interrupt
        return

    def record_interrupt(signal_number: int, frame: FrameType | None) -> None:
        try:
            handler(signal_number, frame)
        except KeyboardInterrupt:
            interrupt.raise_if_pending()
            interrupt.is_pending = True

    signal.signal(signal.SIGINT, record_interrupt)
    try:
        yield interrupt
    finally:
        signal.signal(signal.SIGINT, handler)
