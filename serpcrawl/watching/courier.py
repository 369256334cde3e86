"""Delivers the outbox from a thread, so that a receiver that is down holds up no round."""

import threading
import time

from serpcrawl.errors import UserError
from serpcrawl.watching.memory import Memory
from serpcrawl.watching.receivers import NotDelivered, Receiver
from serpcrawl.watching.troubles import RECEIVER, Troubles

_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 30.0


class Courier:
    def __init__(self, memory: Memory, receiver: Receiver, troubles: Troubles, every: float) -> None:
        self._memory, self._receiver, self._troubles = memory, receiver, troubles
        self._longest_pause = min(_LONGEST_PAUSE, max(_FIRST_PAUSE, every))
        self._news, self._hurry = threading.Event(), threading.Event()
        self._closed = False
        self.failure: Exception | None = None
        """What has ended the deliveries for good, such as a closed pipe."""
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def wake(self) -> None:
        self._news.set()

    def close(self, patience: float) -> None:
        """Goes on for as long as hits get through, and for `patience` seconds after the last."""
        self._longest_pause = _FIRST_PAUSE
        self._hurry.set()
        waiting, give_up_at = 0, 0.0
        while self._thread.is_alive() and (left := self._memory.waiting()):
            if left != waiting:
                waiting, give_up_at = left, time.monotonic() + patience
            if time.monotonic() > give_up_at:
                break
            self.wake()
            time.sleep(0.02)
        self._closed = True
        self.wake()
        self._thread.join(1)

    def _run(self) -> None:
        pause = _FIRST_PAUSE
        while not self._closed:
            self._news.clear()
            try:
                delivered = self._receiver.deliver(self._memory)
            except (NotDelivered, UserError) as error:
                self._troubles.begin(RECEIVER, f"Hits wait, as they cannot go to {self._receiver.name} ({error})")
                self._hurry.wait(pause)
                self._hurry.clear()
                pause = min(2 * pause, self._longest_pause)
            except Exception as error:
                self.failure = error
                return
            else:
                pause = _FIRST_PAUSE
                if delivered:
                    self._troubles.end(RECEIVER)
                elif not self._closed:
                    self._news.wait()
