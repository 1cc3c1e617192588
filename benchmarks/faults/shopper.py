"""Keeps asking the APIs for the K-set and for windows, and judges every answer."""

import json
import logging
import random
import threading
import time
from collections import Counter
from dataclasses import dataclass, field

from benchmarks.faults.bans import Answer, Outage, violates
from benchmarks.faults.load import some_id
from benchmarks.faults.merchant import Merchant
from benchmarks.faults.stack import Process, W

log = logging.getLogger(__name__)

_PAUSE_SECONDS = 0.05


@dataclass
class Shopper:
    """The client of one API."""

    api: Process
    merchant: Merchant
    outages: list[Outage]
    counts: Counter[str] = field(default_factory=Counter)
    answered: float = 0.0  # when the last request that was answered had been sent
    previewing: bool = False  # at the end, so that the workers can catch up with `served`

    def run(self, seed: int, stop: threading.Event) -> None:
        rng = random.Random(seed)
        while not stop.wait(_PAUSE_SECONDS):
            if kset := self._ask("/v1/kset"):
                self.merchant.ksets[self.api.label] = list(kset.items)
                for ban in self.merchant.bans:
                    if kset.asked > ban.acknowledged and ban.item not in kset.items:
                        ban.honoured.setdefault(self.api.label, kset.received)
            window = self._ask(f"/v1/window?user={some_id(rng)}&preview={self.previewing}")
            if window and not len(window.items) == len(set(window.items)) == W:
                self.counts["short_windows"] += 1
                log.debug("%s served the short window %s", self.api.label, window.items)

    def _ask(self, path: str) -> Answer | None:
        bans, asked = self.merchant.bans, time.monotonic()
        status, body = self.api.get(path)
        if status != 200:
            self.counts["unanswered"] += 1
            if status not in (0, 503):  # it is down, or still starting
                self.counts["http_errors"] += 1
                log.debug("%s answered %s with %d: %s", self.api.label, path, status, body)
            return None
        answer = Answer(self.api.label, json.loads(body)["items"], asked, time.monotonic())
        self.counts["answers"] += 1
        self.answered = asked
        if served := [ban for ban in bans if violates(answer, ban, self.outages)]:
            self.counts["banned_served"] += 1
            ages = ", ".join(f"{ban.item} ({ban.topic}, {asked - ban.acknowledged:.1f} s)" for ban in served)
            log.debug("%s served %s in %s", self.api.label, ages, path)
        return answer
