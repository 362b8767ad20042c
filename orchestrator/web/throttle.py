"""Slow down whoever keeps sending wrong keys, without shutting out those who send a right one."""

import hashlib
import ipaddress
import math
import re
import threading
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from orchestrator.web.callers import Role, UnknownCallerError, is_loopback

WRONG_KEYS_MAX = 10
WINDOW = timedelta(minutes=5)
LONG_KEY = 32  # Characters. A random key of this length cannot be guessed at any speed.
_ADDRESSES_MAX = 10_000


class ThrottledError(UnknownCallerError):
    """Too many wrong keys came from the caller's address. The API answers 429."""

    def __init__(self, wait: timedelta) -> None:
        self.seconds = math.ceil(wait.total_seconds())
        super().__init__(
            f"too many wrong keys came from this address; check yours, and wait {self.seconds} s"
        )


@dataclass(slots=True)
class _Attempts:
    """What one address has sent to this instance."""

    until: datetime  # When the wrong keys are forgotten.
    wrong: int = 0
    guesses: set[bytes] = field(default_factory=set)  # Hashes of the different wrong keys.
    proven: set[Role] = field(default_factory=set)


class Throttle:
    def __init__(self) -> None:
        self._attempts: dict[str, _Attempts] = {}  # The address heard from longest ago is first.
        self._lock = threading.Lock()

    def check(self, address: str, key: str, role: Role | None, now: datetime) -> None:
        """Count a key that was sent, and raise if it gets no answer. `role` is None for a wrong key."""
        with self._lock:
            seen = self._attempts[address] = self._attempts.pop(address, _Attempts(now))
            if len(self._attempts) > _ADDRESSES_MAX:
                del self._attempts[next(iter(self._attempts))]
            if not seen.wrong or not now < seen.until <= now + WINDOW:
                seen.until, seen.wrong, seen.guesses = now + WINDOW, 0, set()
            # One wrong key, however often it comes, is a sender that was set up badly and not a guesser.
            guessing = len(seen.guesses) >= WRONG_KEYS_MAX
            if role is None:
                seen.wrong += 1
                if not guessing:
                    seen.guesses.add(hashlib.sha256(key.encode(errors="replace")).digest())
                if seen.wrong > WRONG_KEYS_MAX:
                    raise ThrottledError(seen.until - now)
            elif guessing and role not in seen.proven and len(key) < LONG_KEY:
                # If a right guess were let in, the guesser would lose nothing by being refused.
                raise ThrottledError(seen.until - now)
            else:
                seen.proven.add(role)


def client_address(peer: str | None, forwarded_for: str) -> str:
    """Azure gives no peer. Its front end, like a proxy on this machine, names the client last."""
    if peer and not (is_loopback(peer) and forwarded_for):
        text = peer
    else:
        last = forwarded_for.rpartition(",")[2].strip()
        text = re.sub(r"^\[(.*)\](?::\d+)?$|^([\d.]+):\d+$", r"\1\2", last)  # Without the port.
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return ""
    if isinstance(address, ipaddress.IPv6Address):  # One subscriber has a whole /64.
        return str(address.ipv4_mapped or address.packed[:8].hex())
    return str(address)
