"""Makes a node wait for others: before it starts, in dbt's queue, or while it runs, on one of dbt's threads."""

import contextlib
import threading
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any

from gov_assets.model.project import reachable


class _ThreadRole(threading.local):
    is_worker = False


class Scheduling:
    def __init__(self, task: Any, connections: Any) -> None:
        self._task, self._connections = task, connections
        # dbt's pool of threads, once it runs nodes.
        self.pool: Any = None
        self._workers = threading.Semaphore(task.config.threads)
        self._spare_threads = 0
        self._lock = threading.Lock()
        self._thread = _ThreadRole()

    def wait_in_queue(self, waiting: Mapping[str, Set[str]]) -> None:
        """Adds edges to dbt's queue: for each node, the nodes that must not start before it has ended."""
        queue = self._task.job_queue
        edges = [
            (first, then) for first, later in waiting.items() for then in later if {first, then} <= queue.graph.nodes
        ]
        if edges:
            queue.graph.add_edges_from(edges)
            self._task.job_queue = type(queue)(queue.graph, self._task.manifest, queue.get_selected_nodes())

    def wait_as_one(self, node_ids: Sequence[str]) -> None:
        """The first of these waits for all that any of them waits for, but for what lies between them."""
        graph, (first, *others) = self._task.job_queue.graph, node_ids
        below = reachable(node_ids, lambda key: graph.successors(key) if key in graph else ())
        needed = {key for node_id in below for key in (graph.predecessors(node_id) if node_id in graph else ())}
        above = reachable(node_ids, lambda key: graph.predecessors(key) if key in graph else ())
        self.wait_in_queue({key: {first} for key in needed & above - below} | {first: set(others)})

    @property
    def is_cancelled(self) -> bool:
        return bool(self.pool and self.pool.is_closed())

    @property
    def can_wait(self) -> bool:
        return self.pool is not None and not self._task.config.args.single_threaded

    @contextlib.contextmanager
    def worker(self) -> Iterator[None]:
        """No more nodes work at once than `threads` says, however many threads have been added for those that wait."""
        with self._workers:
            self._thread.is_worker = True
            try:
                yield
            finally:
                self._thread.is_worker = False

    @contextlib.contextmanager
    def waiting(self, had_transaction: bool) -> Iterator[None]:
        """Lets other nodes run while this one waits, also with `threads: 1`. Its transaction must hold no write."""
        if had_transaction:
            # It would keep locks that the awaited node needs, and go on seeing that node's old table.
            self._connections.rollback_if_open()
        with self._lock:
            if self._spare_threads == 0:
                self.pool._processes += 1
                self.pool.max_microbatch_models = getattr(self.pool, "max_microbatch_models", 0) + 1
                self.pool._repopulate_pool()
            self._spare_threads = max(self._spare_threads - 1, 0)
        if self._thread.is_worker:
            self._workers.release()
        try:
            yield
        finally:
            if self._thread.is_worker:
                self._workers.acquire()
            with self._lock:
                self._spare_threads += 1
        if had_transaction:
            self._connections.begin()
