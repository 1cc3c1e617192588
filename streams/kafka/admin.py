"""Runs calls of kafka-python's admin client, which knows topic ids, past a broker that hangs or lags."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any, TypeVar

from kafka import KafkaAdminClient
from kafka.net.compat import KafkaNetClient

from .broker import Broker
from .compat.clients import answering_address
from .errors import CLIENT_ERRORS, is_fatal

log = logging.getLogger(__name__)

CONNECT_SECONDS = 10  # for any broker to answer
_SETTLE_SECONDS = 60  # for a cluster that answers to agree with itself
_REQUEST_MS = 5000

_T = TypeVar("_T")


def connect(broker: Broker) -> KafkaAdminClient:
    """Return an admin client on an address that answers now.

    kafka-python alone would wait on a hung one, and report a refused sign-in as a time-out.
    """
    address = asyncio.run(answering_address(broker))
    with ExitStack() as on_failure:

        def net_client(**configs: Any) -> KafkaNetClient:
            # Otherwise it takes every wait for the GIL for a fault in its own event loop, and warns.
            client = KafkaNetClient(**configs | {"slow_task_threshold_secs": 0})
            return on_failure.enter_context(closing(client))  # a failed bootstrap leaves its thread running

        admin = KafkaAdminClient(
            **broker.client_options() | {"bootstrap_servers": address},
            bootstrap_timeout_ms=_REQUEST_MS,
            request_timeout_ms=_REQUEST_MS,
            reconnect_backoff_max_ms=1000,
            kafka_client=net_client,
        )
        on_failure.pop_all()
    return admin


def with_admin(broker: Broker, work: Callable[[KafkaAdminClient], _T]) -> _T:
    """Return what `work` returns. After any error that may pass, it is tried again with a new client."""
    began, patience = time.monotonic(), CONNECT_SECONDS
    while True:
        try:
            with closing(connect(broker)) as admin:
                patience = _SETTLE_SECONDS
                return work(admin)
        except CLIENT_ERRORS as error:
            if is_fatal(error) or time.monotonic() > began + patience:
                raise
            log.debug("Asking Kafka again: %s", error)
            time.sleep(0.3)
