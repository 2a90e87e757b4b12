"""Local worker processes that end when their parent does."""

import multiprocessing
import os
import threading
import time

import joblib

_POLLING_SECONDS = 0.5


def local_pool(jobs: int) -> joblib.Parallel:
    """Runs tasks on so many processes, and yields each result as soon as it is ready."""
    return joblib.Parallel(
        jobs,
        backend="loky",
        return_as="generator_unordered",
        batch_size=1,
        initializer=watch_parent,
    )


def watch_parent() -> None:
    """Make this worker process end when its parent does."""
    threading.Thread(target=_end_after_parent, daemon=True).start()


def _end_after_parent() -> None:
    """A parent that is killed cannot stop its workers, so each of them looks for itself."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    if parent.sentinel is not None:
        parent.join()
    else:  # joblib gives no sentinel on POSIX, where another process adopts an orphan
        while os.getppid() == parent.pid:
            time.sleep(_POLLING_SECONDS)
    os._exit(1)
