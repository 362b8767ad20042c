"""Send the stored alerts. A crash can repeat one, but never loses one."""

import logging
from dataclasses import replace
from datetime import timedelta
from functools import partial

from orchestrator.core.assess.cache import VerdictCache
from orchestrator.core.draft import Draft
from orchestrator.core.formatting import sentence
from orchestrator.core.remote import Problem
from orchestrator.core.state import Outgoing
from orchestrator.engine.services import attempt
from orchestrator.engine.store.ledger import Ledger
from orchestrator.services.base import Context

log = logging.getLogger("orchestrator")

ALERTS_PER_TICK = 10
LEASE = timedelta(minutes=5)  # Other instances leave an alert alone while one is sending it.
RETRY_FIRST = timedelta(seconds=30)
RETRY_LONGEST = timedelta(minutes=15)
KEPT_FOR = timedelta(days=7)


def sendable(cache: VerdictCache) -> list[Outgoing]:
    now = cache.snapshot.now
    due = (one for one in cache.state.outbox.values() if one.retry_at is None or one.retry_at <= now)
    return sorted(due, key=lambda one: (one.alert.at, one.alert.id))[:ALERTS_PER_TICK]


class Outbox:
    def __init__(self, ledger: Ledger, context: Context) -> None:
        self._ledger = ledger
        self._context = context

    def send(self) -> None:
        config, taken = self._ledger.transact(self._lease)
        for outgoing in taken:
            if not outgoing.tries:
                log.warning("alert: %s", outgoing.alert.title)
        if not (config and taken):
            return
        # Imported here so that a cold start which has no alert to send does not pay for the channels.
        from orchestrator.alerts import routing, sending
        from orchestrator.alerts.config import AlertSettings

        settings = AlertSettings.model_validate(config)
        dead: dict[str, Problem] = {}  # A channel that fails once is not tried again in this round.
        for outgoing in taken:
            sent, failed = list(outgoing.sent), {}
            for channel in routing.channels_for(settings, outgoing.alert):
                if channel in sent:
                    continue
                send = partial(sending.send, settings, channel, outgoing.alert, self._context)
                if problem := dead.get(channel) or attempt(send):
                    dead[channel] = failed[channel] = problem
                    if not outgoing.tries:
                        log.warning("an alert did not reach %s: %s", channel, problem.message)
                else:
                    sent.append(channel)
            self._ledger.transact(partial(self._settle, replace(outgoing, sent=tuple(sent)), failed))

    def _lease(self, draft: Draft) -> tuple[dict[str, object], list[Outgoing]]:
        config, taken = draft.graph.plan.alerts, sendable(self._ledger.cache)
        for one in taken:
            draft.put("outbox", one.alert.id, replace(one, retry_at=draft.now + LEASE) if config else None)
        return config, taken

    @staticmethod
    def _settle(outgoing: Outgoing, failed: dict[str, Problem], draft: Draft) -> None:
        alert = outgoing.alert
        if alert.id not in draft.state.outbox:
            return
        error = " ".join(f"{channel}: {sentence(problem.message)}" for channel, problem in failed.items())
        if not failed or draft.now - alert.at > KEPT_FOR:
            draft.put("outbox", alert.id, None)
            if failed:
                draft.log("alert_undelivered", alert.subject, detail=f"{alert.title} ({error})")
            return
        waits = [problem.retry_after for problem in failed.values() if problem.retry_after]
        wait = max(waits, default=min(RETRY_FIRST * 2 ** min(outgoing.tries, 10), RETRY_LONGEST))
        later = replace(outgoing, tries=outgoing.tries + 1, retry_at=draft.now + wait, error=error)
        draft.put("outbox", alert.id, later)
