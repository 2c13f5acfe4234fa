"""Putting off a signal until it is safe to act on."""

import signal
from types import FrameType, TracebackType
from typing import Any

# Slurm's launcher uses SIGUSR2 to announce pre-emption and the time limit.
DEFERRED = [getattr(signal, n) for n in ("SIGINT", "SIGTERM", "SIGUSR2") if hasattr(signal, n)]


class DeferredSignals:
    """Notes signals instead of letting them land inside an optimiser step."""

    def __init__(self) -> None:
        self.pending: list[int] = []
        self.handlers: dict[int, Any] = {number: signal.getsignal(number) for number in DEFERRED}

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
        for number in DEFERRED:
            signal.signal(number, self._note)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT and number in self.pending:
            raise KeyboardInterrupt  # twice means now
        self.pending.append(number)

    def deliver(self, number: int) -> None:
        """Does what the signal would have done. Slurm's launcher requeues the job, or goes on."""
        self.pending = [other for other in self.pending if other != number]
        handler = self.handlers[number]
        if callable(handler) and handler is not signal.default_int_handler:
            handler(number, None)
        else:
            raise SystemExit(128 + number)
