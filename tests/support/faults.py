"""A process that dies at a chosen call to storage or to a service."""

import httpx

from orchestrator.app import App


class Killed(BaseException):
    """No `except Exception` can catch it, as none can a SIGKILL."""


class _Watched:
    def __init__(self, real, call):
        self._real, self._call = real, call

    def __getattr__(self, name):
        method = getattr(self._real, name)
        work = (lambda *args: iter(list(method(*args)))) if name == "range" else method
        return lambda *args: self._call(name, lambda: work(*args))


class Mortal(httpx.BaseTransport):
    """A second process of a world. Each call is two steps, before it and after it, counted from 0."""

    def __init__(self, world, dies_at=None):
        self.steps = []
        self.held = []  # The queue and the message, for each that it received and has not deleted.
        self._dies_at, self._storage, self._transport = dies_at, world.storage, world.sim.transport()
        self.state, self.side = (_Watched(t, self._call) for t in (world.storage.state, world.storage.side))
        self.app = App(self, world.env, world.clock, self)

    def _step(self, name):
        self.steps.append(name)
        if self._dies_at is not None and len(self.steps) > self._dies_at:
            raise Killed

    def _call(self, name, work):
        self._step(f"before {name}")
        result = work()
        self._step(f"after {name}")
        return result

    def queue(self, name):
        return _Watched(_Holding(self._storage.queue(name), self.held), self._call)

    def handle_request(self, request):
        return self._call(request.method, lambda: self._transport.handle_request(request))

    def give_back(self):
        """Put back what it held, as the queue would after a wait on the real clock."""
        for queue, message in self.held:
            queue.delete(message)
            queue.send(message.body)


class _Holding:
    def __init__(self, queue, held):
        self._queue, self._held, self.send = queue, held, queue.send
        self.backlog = queue.backlog

    def receive(self, limit, hide_for):
        messages = self._queue.receive(limit, hide_for)
        self._held += [(self._queue, message) for message in messages]
        return messages

    def delete(self, message):
        self._queue.delete(message)
        self._held.remove((self._queue, message))
