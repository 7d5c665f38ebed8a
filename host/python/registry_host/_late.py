"""Imports that wait for their first use.

A child that is forked in the middle of another thread's import inherits that module's lock, and
hangs when it imports the same. So a late import runs under `importing`, which a fork waits for.
"""

import os
import threading

importing = threading.RLock()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=importing.acquire,
        after_in_parent=importing.release,
        after_in_child=importing.release,
    )
