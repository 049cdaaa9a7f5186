"""Takes samples in the background for as long as a `with` block lasts."""

import threading
from abc import ABC, abstractmethod
from typing import Self

SAMPLE_INTERVAL_SECONDS = 0.25


class Sampler(ABC):
    @abstractmethod
    def _take_sample(self) -> None:
        """Records one sample. It is called at least once per `with` block."""

    def _sample_until_done(self) -> None:
        self._take_sample()
        while not self._done.wait(SAMPLE_INTERVAL_SECONDS):
            self._take_sample()

    def __enter__(self) -> Self:
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._sample_until_done, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()
