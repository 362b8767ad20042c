"""A waitress server on a thread of its own, which another thread can stop."""

import logging
import socket
import threading
from typing import Any
from wsgiref.types import WSGIApplication

from waitress import wasyncore
from waitress.server import create_server

HTTP_THREADS = 16
BODY_BYTES_MAX = 64 * 2**20  # Above every route's own limit, so that theirs is the refusal that is seen.


class Listener:
    def __init__(self, application: WSGIApplication, bound: socket.socket) -> None:
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # It warns of every request that waits.
        self._channels: dict[int, Any] = {}
        self._waitress: Any = create_server(
            application,
            map=self._channels,
            sockets=[bound],
            threads=HTTP_THREADS,
            max_request_body_size=BODY_BYTES_MAX,
            clear_untrusted_proxy_headers=False,  # `access` must see that a request came through a proxy.
            ident="refreshctl",
        )
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="http", daemon=True)
        self._thread.start()

    def stop(self, patience: float) -> None:
        """Requests in hand are answered first."""
        self._waitress.task_dispatcher.shutdown()
        self._stopping.set()
        self._waitress.pull_trigger()
        self._thread.join(patience)
        # Not from the loop: woken by a client, it could close the trigger's pipe before we write to it.
        wasyncore.close_all(self._channels)

    def _run(self) -> None:
        while not self._stopping.is_set():
            wasyncore.loop(self._waitress.adj.asyncore_loop_timeout, map=self._channels, count=1)
