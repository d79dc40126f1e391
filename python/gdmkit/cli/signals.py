"""Ctrl-C, a batch system's TERM and a lost session's HUP: each stops the command, and it clears up."""

import os
import signal
import sys
import threading
import time

from gdmkit.io.staging import committed, exit_unless_committed

_GRACE = 0.7
"""The seconds that a command has to save its checkpoint and clear up."""
_SIGNALLED = 128
"""A shell's status for a signal is this and the signal's number."""


def status_after(stop: KeyboardInterrupt) -> int:
    return _SIGNALLED + int(stop.args[0] if stop.args else signal.SIGINT)


def _stop(number: int, _: object) -> None:
    # A result that is being put in place is finished, so that the exit status is true of the folder.
    if not committed.is_set():
        raise KeyboardInterrupt(number)


def stop_on_signals() -> None:
    """Python hears no signal inside a long library call, so a thread listens too."""
    if sys.platform == "win32":
        return
    # What the caller has chosen to ignore, as nohup does with HUP, stays ignored.
    stops = [
        s for s in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if signal.getsignal(s) != signal.SIG_IGN
    ]
    for number in stops:
        signal.signal(number, _stop)
    heard, bell = os.pipe()
    os.set_blocking(bell, False)
    signal.set_wakeup_fd(bell, warn_on_full_buffer=False)

    def listen() -> None:
        while (number := os.read(heard, 1)[0]) not in stops:
            pass
        time.sleep(_GRACE)
        if sys.stderr.isatty():
            os.write(2, b"\x1b[?25h\n")  # The progress line hid the cursor.
        exit_unless_committed(_SIGNALLED + number)

    threading.Thread(target=listen, daemon=True).start()
