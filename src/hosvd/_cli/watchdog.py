"""A program that ends its parent with a message, unless its standard input is closed in time.

MPI's start-up holds the GIL and ignores Python's signal handlers, so only another process can limit it.
Its arguments are the parent's process id, the seconds, and the message.
"""

import os
import signal
import sys
import threading


def end_parent(parent: int, message: str) -> None:
    print(message, file=sys.stderr, flush=True)
    os.kill(parent, getattr(signal, "SIGKILL", signal.SIGTERM))


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to answer
    timer = threading.Timer(float(sys.argv[2]), end_parent, (int(sys.argv[1]), sys.argv[3]))
    timer.start()
    sys.stdin.read()
    timer.cancel()
