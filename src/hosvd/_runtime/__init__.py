"""What every public call needs from the process: threads, memory, progress, option checks."""
