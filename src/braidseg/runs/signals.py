"""Putting off a signal until it is safe to act on."""

import signal
import threading
from types import FrameType, TracebackType
from typing import Any

from braidseg.data.loaders import STOP_SIGNALS


class Interrupted(SystemExit):
    """Ctrl-C. As a KeyboardInterrupt, Lightning would turn it into exit status 1."""

    def __init__(self) -> None:
        super().__init__(128 + signal.SIGINT)


class DeferredSignals:
    """Notes signals instead of letting them land inside an optimiser step."""

    def __init__(self) -> None:
        self.pending: list[int] = []
        numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else []
        self.handlers: dict[int, Any] = {number: signal.getsignal(number) for number in numbers}

    def __enter__(self) -> "DeferredSignals":
        self.listen()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        for number, handler in self.handlers.items():
            signal.signal(number, handler)

    def listen(self) -> None:
        for number in self.handlers:
            signal.signal(number, self._note)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT and number in self.pending:
            raise Interrupted  # twice means now
        self.pending.append(number)

    def deliver(self, number: int) -> None:
        """Does what the signal would have done. Slurm's launcher requeues the job, or goes on."""
        self.pending = [other for other in self.pending if other != number]
        handler = self.handlers[number]
        if callable(handler) and handler is not signal.default_int_handler:
            handler(number, None)
        else:
            raise Interrupted() if number == signal.SIGINT else SystemExit(128 + number)
