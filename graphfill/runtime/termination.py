"""SIGTERM as an exception, so that a command that is told to stop cleans up on its way out."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from graphfill.errors import GraphfillError


class Stopped(GraphfillError):
    """The process got SIGTERM."""


class _Unwinding(BaseException):
    """As with KeyboardInterrupt, no `except Exception` on the way takes it for a failure."""


@contextmanager
def on_sigterm(handler: Callable[[], None]) -> Iterator[None]:
    """Outside the main thread, which alone gets signals, this does nothing."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda number, frame: handler())
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL if before is None else before)


@contextmanager
def stopping_on_sigterm() -> Iterator[None]:
    """SIGTERM ends the block with `Stopped`. A handler that is already there stays in charge."""
    if signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return

    def unwind() -> None:
        raise _Unwinding

    try:
        with on_sigterm(unwind):
            yield
    except _Unwinding:
        raise Stopped("Stopped by SIGTERM.") from None


@contextmanager
def deferring_sigterm() -> Iterator[None]:
    """For short work that is better finished than left. The signal is delivered afterwards."""
    received = threading.Event()
    try:
        with on_sigterm(received.set):
            yield
    finally:
        if received.is_set():
            signal.raise_signal(signal.SIGTERM)
