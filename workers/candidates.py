"""A search's proposals on their way through the compilers."""

from collections import deque
from concurrent.futures import Future

from tiletune.kernels.binary import Binary
from tiletune.search.study import Proposal, Search
from tiletune.workers.equipment import Programs


class Candidates:
    """A proposal made early knows fewer timings, so they run ahead only as far as keeps the device supplied.

    That is one while binaries come from the cache, and one for each compiler while they do not.
    """

    def __init__(self, search: Search, programs: Programs, compilers: int) -> None:
        self._search, self._programs, self._compilers = search, programs, compilers
        self._queue: deque[tuple[Proposal, Future[Binary]]] = deque()

    def take(self, left: int) -> Proposal | None:
        """The next of at most `left` more, or None when the table is used up."""
        queue = self._queue
        while len(queue) < min(left, self._compilers + 1) and not (len(queue) > 1 and queue[0][1].done()):
            if (proposal := self._search.ask()) is None:
                break
            queue.append((proposal, self._programs.start(proposal.schedule)[1]))
        return queue.popleft()[0] if queue and left > 0 else None
