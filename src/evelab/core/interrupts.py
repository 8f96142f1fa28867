"""Interrupts that cannot get lost.

Python drops an exception that is raised inside a weakref callback or a destructor, and h5py runs such callbacks all
the time. So a signal is also remembered: it is raised again until it takes effect, and no file is replaced after it.
"""

import signal
import sys
import time
from _thread import interrupt_main
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from queue import SimpleQueue
from threading import Thread
from typing import Any

REPEAT_SECONDS = 0.05


class _Interrupt(KeyboardInterrupt):
    """Where a plain one passes through exec(), as in an import, Python ends by SIGINT although it was handled."""


@dataclass
class _State:
    received: bool = False
    held: bool = False


_state = _State()


def watch_signals() -> None:
    """Make Ctrl-C, SIGTERM and SIGHUP raise KeyboardInterrupt, unless they are ignored, as under nohup."""
    arrivals: SimpleQueue[signal.Signals] = SimpleQueue()

    def handle(number: int, frame: object) -> None:
        _state.received = True
        arrivals.put(signal.Signals(number))
        _raise_if_received()

    def repeat() -> None:
        while True:
            number = arrivals.get()
            time.sleep(REPEAT_SECONDS)
            interrupt_main(number)

    def report_dropped(dropped: Any) -> None:
        if dropped.exc_type is not _Interrupt:
            sys.__unraisablehook__(dropped)

    sys.unraisablehook = report_dropped
    Thread(target=repeat, name="interrupts", daemon=True).start()
    for number in signal.Signals:
        if number.name in ("SIGINT", "SIGTERM", "SIGHUP") and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, handle)


def interrupted() -> bool:
    return _state.received


def stop_raising() -> None:
    """For the program's last steps, which clean up."""
    _state.held = True


@contextmanager
def uninterrupted() -> Iterator[None]:
    """A few quick steps that happen either all or, after an interrupt, not at all."""
    _raise_if_received()
    before = _state.held
    _state.held = True
    try:
        yield
    finally:
        _state.held = before


def _raise_if_received() -> None:
    if _state.received and not _state.held and not _handling_interrupt():
        raise _Interrupt


def _handling_interrupt() -> bool:
    """Cleaning up, and saving a checkpoint, must be let finish."""
    error = sys.exception()
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None
