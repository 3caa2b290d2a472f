"""Computing the next items of a sequence in background threads while the current one is used."""

import collections
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor


def prefetch_map[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], depth: int = 1, thread_count: int = 1
) -> Generator[Result]:
    """Yields `function(item)` for each item in order, computing results ahead of their use.

    Args:
        function: The function to apply. An exception is raised when its result is due.
        items: The arguments, which may be infinite.
        depth: The maximum number of results that are computed ahead of the one last yielded.
        thread_count: The number of threads. With one, the calls run in the order of `items`.
    """
    pending: collections.deque[Future[Result]] = collections.deque()
    executor = ThreadPoolExecutor(thread_count)
    try:
        for item in items:
            pending.append(executor.submit(function, item))
            if len(pending) > depth:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        executor.shutdown(cancel_futures=True)
