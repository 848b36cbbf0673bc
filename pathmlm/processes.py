"""The signals that stop a run, and child processes that do not outlive their parent."""

import multiprocessing
import os
import signal
import threading

STOP_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGINT", "SIGUSR1") if hasattr(signal, name)]


def exit_with_parent() -> None:
    """Call this in a child of `multiprocessing`. It then ends as soon as its parent does, even by SIGKILL."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
