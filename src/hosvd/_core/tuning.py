"""Block sizes, and thresholds for going parallel. They change the speed and the rounding, never the method."""

# Entries that are worked on at a time, where they are read again while still in the cache.
CACHED_ENTRIES = 1 << 17

# Data with gaps
ROW_GRAM_ENTRIES = (
    1 << 20
)  # of the rows' Gram matrices that exist at a time; larger blocks only leave the cache
PAIR_ENTRIES = 1 << 21  # of products of pairs of factor columns, and of their contraction with the weights
LONGEST_RUN = 1 << 14  # listed entries of one slice that a thread sums; shorter runs take more Gram matrices
