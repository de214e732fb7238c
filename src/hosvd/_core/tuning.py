"""The one table of block sizes, and of thresholds for going parallel or for changing between equivalent routes.

These numbers change the speed, the memory and the rounding of a fit, but never what it computes. The Cython
modules read theirs once, at import. Only the sizes of arrays on the stack, and the shapes of the register tiles in
`loops/`, are fixed at compile time.

Unless its comment names a measurement, a number is a round one that follows from the reason given, and has not been
compared with its neighbours. Nothing has been timed on more than two cores.
"""

from typing import NamedTuple

# ---- Going parallel ----
# Waking the other threads takes a few microseconds, so work up to these sizes stays on one thread.

PRODUCT_SERIAL_WORK = 200_000  # multiplications of a dense product
GRAM_SERIAL_WORK = 2_000_000  # multiplications of a Gram matrix; below that, a whole fit gained nothing
NORM_SERIAL_ENTRIES = 1 << 17
PARTIAL_SERIAL_ENTRIES = 25_000  # of the sums that tasks have made apart
KHATRI_RAO_SERIAL_WORK = 50_000  # multiplications of the second half of an MTTKRP
JACOBI_SERIAL_WORK = 100_000  # entries that each thread touches in one round of rotations
POLAR_SERIAL_WORK = 10_000  # the rows of all slices, and 32 more for each, times the square of the rank
MERGE_SERIAL_ORDER = 100  # the order of a merge in the divide-and-conquer eigensolver
MATVEC_THREAD_BYTES = 1 << 19  # each thread's share of the matrix in a product with one vector
SOLVE_SERIAL_WORK = 50_000  # multiplications in solving the normal equations of many rows
LOSS_SERIAL_ENTRIES = 8192  # entries at which a loss is evaluated
SPARSE_SERIAL_WORK = 200_000  # multiplications of a sum over sparse or observed entries
PACKING_SERIAL_ENTRIES = 20_000  # of a factor that is copied for such a sum
SORT_SERIAL_ENTRIES = 20_000  # each thread's share of the entries that are sorted or compared
ENTRYWISE_SERIAL_ENTRIES = 1 << 17  # below this, recording a formula costs more than it saves
NODES_SERIAL_WORK = 100_000  # multiplications of one step of all the nodes of a cluster
WORTH_A_THREAD = 1e8  # multiplications that repay starting a Python thread, which is far slower than OpenMP's
# Large work is cut into this many tasks for each thread, which are taken as threads become free. An efficiency core, at
# a third of the speed, then holds up nobody for long, and neither does a team that has shrunk.
TASKS_PER_THREAD = 4
# The least that repays a task beyond one for each thread. Less than this may still be in a core's own cache.
KHATRI_RAO_TASK_WORK = 1 << 18  # multiplications
MATVEC_TASK_BYTES = 1 << 21

# ---- Answering Ctrl-C ----
# A kernel looks for a signal each time that a thread has done this much, which takes about a tenth of a second.
# Every look ends a parallel region, so shorter batches would leave threads waiting for each other more often.

PRODUCT_BATCH_WORK = 1_000_000_000  # multiplications, as are all below that name no unit
GRAM_BATCH_WORK = 2_000_000_000
NORM_BATCH_ENTRIES = 1 << 27
ENTRYWISE_BATCH_ENTRIES = 1 << 25
JACOBI_BATCH_ENTRIES = 200_000_000
PANEL_BATCH_ENTRIES = 50_000_000
POLAR_BATCH_WORK = 20_000_000  # in the unit of POLAR_SERIAL_WORK
MERGE_BATCH_ENTRIES = 10_000_000
SOLVE_BATCH_WORK = 200_000_000
SPARSE_BATCH_WORK = 300_000_000
OBSERVED_BATCH_WORK = 2_000_000_000
GAUSS_NEWTON_BATCH_WORK = 50_000_000

# ---- The dense product (product.pyx) ----

# One task computes a block of the result with this many rows and real columns, and packs the right operand this many
# real rows at a time. The block and the packed part stay in the second-level cache together.
PRODUCT_ROW_BLOCK = 480
PRODUCT_COLUMN_BLOCK = 96
PRODUCT_SUM_BLOCK = 384
# A narrow right operand is packed this many bytes at a time instead, if that is more rows. Half and twice as many were
# slower by about 5% at widths 8 to 24.
PRODUCT_PACKED_BYTES = 1 << 17
# A tile prefetches the rows that lie this far ahead. One of fewer than PRODUCT_SHORT_TILE terms is over sooner than
# memory answers, so it looks further.
PRODUCT_ROWS_AHEAD = 40
PRODUCT_SHORT_ROWS_AHEAD = 64
PRODUCT_SHORT_TILE = 48
# From this many real terms on, rows that are contiguous are prefetched one after another instead.
PRODUCT_LONG_ROW = 128
# Where each term of the sum lies in a distant run of memory, a tile takes this many terms at a time. With more runs
# open at once, a core evicts its own prefetches.
PRODUCT_STREAMS = 64
# If a result has too few blocks to share out, its sum is cut as well, into slices of at least so many terms.
PRODUCT_LEAST_SLICE = 1024
# A product of few terms, or a distance from one, goes by blocks of whole rows where those fit in this many bytes.
PRODUCT_WHOLE_ROWS_BYTES = 1 << 17
# Up to this many multiplications, NumPy finds a model's values at given coordinates before a kernel is set up.
FEW_VALUES_WORK = 100_000
BLOCK_PER_ENTRY = (
    8  # a whole block is made for some of its entries, if it is at most this many times their number
)
PRODUCT_SMALL_ENTRIES = 4096  # of two matrices, up to which a kernel's own products read them where they lie
# Runs of memory that lie a multiple of this many bytes apart compete for a few sets of the second-level cache.
ALIASING_STRIDE = 1 << 14

# ---- The product by slabs (slabs.pyx) ----

CACHE_PERIOD = 4096  # bytes after which addresses fall into the same sets of the first-level cache again
SLAB_RIGHT_BYTES = 24 << 10  # the most that a slab's rows of the right operand take of that cache
# Columns that compete for the cache are copied if the product is so many tiles wide. A narrower one waits for memory,
# and the copy made it up to a third slower.
SLAB_COPIED_TILES = 4
SLAB_LENGTHENING = 2  # the factor for the segments of a task that has more to set up


class Slabs(NamedTuple):
    """The size of a slab on one instruction set. A segment is one vector of a column."""

    segments: int  # more make longer runs in memory, but take more of the second-level cache
    terms: int  # fewer add to the result more often
    terms_in_set: int  # the most that may fall into one set of the first-level cache
    least_terms: int  # real terms below which transposing the result costs more than the kernel saves


# On a Zen 5, over products of 64 to 4096 terms and 4 to 512 columns: 32 terms were 10 to 15% slower, and so were three
# times the segments. From 40 terms on, the processor's own prefetcher costs some shapes a tenth at one number and
# others at another; 52 lost least over ten shapes on AVX2. The other two are untimed. The baseline has the
# tile of AVX2 and takes its bytes; NEON has the tile of AVX-512, and takes its bytes and terms, and the rest from AVX2.
SLABS = {
    "baseline": Slabs(segments=72, terms=52, terms_in_set=8, least_terms=32),
    "neon": Slabs(segments=96, terms=64, terms_in_set=8, least_terms=32),
    "avx2": Slabs(segments=36, terms=52, terms_in_set=8, least_terms=32),
    "avx512": Slabs(segments=24, terms=64, terms_in_set=12, least_terms=48),
}

# ---- Gram matrices and norms (gram.pyx) ----

# Blocks of columns that are summed apart and then added to the result, so that rounding does not grow with the tensor.
GRAM_BLOCKS_PER_SUM = 1024
# Each slice of the columns is summed into a triangle of its own, and those take at most this many entries in all, or a
# sixteenth of the data.
GRAM_PRIVATE_ENTRIES = 1 << 20
# A slice has a triangle to clear and add up, and a panel is packed again for every other panel. So none is made smaller
# than this, in columns and in real rows, unless a thread would have nothing to do.
GRAM_LEAST_SLICE = 4096
GRAM_LEAST_PANEL = 240
# A packed block of up to this many bytes has a twin, which is filled while the first is multiplied. Two larger ones
# crowd the second-level cache: at order 1000 they were 5% slower than one.
GRAM_TWIN_BLOCK_BYTES = 320 << 10
# A few real rows are stacked up to this many, which fill the tiles on every processor, if there are so many columns.
GRAM_FOLDED_ROWS, GRAM_FOLDED_COLUMNS = 24, 8192
# Single-precision data is multiplied in single precision only if the Gram matrix takes this many multiplications, and
# the unfolding is this many times as wide as it is high. Otherwise testing its spectrum costs more than is saved.
SINGLE_GRAM_WORK = 50_000_000
SINGLE_GRAM_WIDTH = 16
NORM_CHUNK = 1 << 14  # entries whose squares are summed apart, whichever thread takes them
# An array is compressed in parts of at most this many entries, each of which takes several times its size in memory.
# Larger parts compress better. The first size is also a limit of the file format; the second is for an array on disk.
LARGEST_PART = 1 << 27
LARGEST_STORED_PART = 1 << 23
# The bytes of decoded parts that a compressed array keeps, so that the next slice need not decode them.
DECODED_BYTES = 256 << 20

# ---- Factorisations ----

JACOBI_BLOCK_BYTES = 1 << 18  # of a block of columns; the two that meet stay in the second-level cache
# Up to this many graded columns, more sweeps cost less than preconditioning them in bands; measured from 20 to 800.
JACOBI_FEW_COLUMNS = 150
# Columns that are reduced one by one before the rest of the matrix is updated, and reflectors that are applied at
# once. Wider ones make the threaded products more efficient, but add to the work on single vectors.
PANEL_COLUMNS = 32
REFLECTOR_BLOCK = 48
MATVEC_SEGMENT = 2048  # entries of a vector that stay in the first-level cache while all the rows pass by
LAPACK_EIGEN_ORDER = 128  # up to this order, one call to LAPACK is faster than our threaded eigensolver
# `leading.pyx` is up to three times as fast as either up to this order, and this many entries of vectors.
LEADING_EIGEN_ORDER = 640
LEADING_EIGEN_ENTRIES = 1 << 16
TRIDIAGONAL_LEAF = 64  # the largest block that divide and conquer hands to LAPACK
MERGE_POLE_CHUNK = 64  # poles that one thread takes through all the roots; eight cache lines of each

# ---- Dense tensors ----

# Entries that are worked on at a time, where they are read again while still in the second-level cache.
CACHED_ENTRIES = 1 << 17
ROTATED_BLOCK = 1 << 19  # entries converted or rotated at a time; enough to hide the cost of the Python calls
ENTRYWISE_CHUNK = 512  # entries on which all the steps of a formula are taken, in the first-level cache
ENTRYWISE_TASK_CHUNKS = 32  # which is also the longest chain of additions in a sum
COLUMNS_SPAN = 64  # reals of a tall matrix's rows that are taken together when its columns are scaled
SCAN_BLOCK = 1 << 18  # entries searched for NaN at a time, which bounds the temporary arrays
# Rows that are summed together, one vector at a time, from the first-level cache.
KHATRI_RAO_RUN_BYTES = 1 << 14
# A projection goes slab by slab if its first intermediate result would be larger than this, and than a slab. That
# saves memory at the price of more, and smaller, products.
SMALL_INTERMEDIATE = 1 << 20
PROJECTION_SLABS = 8
# The cost model by which a dimension tree chooses its contraction. The unit is the time to stream one entry of the
# tensor. An entry of an intermediate result is written, read back and perhaps paged in, so it costs several units.
INTERMEDIATE_COST = 4
MULTIPLICATIONS_PER_READ = 24
# The cost model by which a Tucker model is split into two halves (_linalg/halves.py), in multiplications. An entry of a
# half costs so many, and a product is no quicker for having fewer rows or columns than this.
HALF_ENTRY_COST, NARROWEST_PRODUCT = 64, 16
THIN_HALVES = 64  # the terms that cost about as much as transposing the result instead
# Up to this many entries, HOOI gives a projection to LAPACK, whose one call then takes the least time.
TINY_PROJECTION = 512
# A contraction may take an eighth of the tensor's memory, or this many entries if that is more.
SMALL_CONTRACTION = 1 << 18

# ---- The sketch (_linalg/sketch.py) ----
# Costs count multiplications at the speed of a dense product on two cores. They decide only whether the sketch or the
# exact method runs, and are the same on every processor, so that the same input takes the same route everywhere.

# Reading one entry. A core multiplies 11 times (AVX2) to 21 times (AVX-512) as fast as it reads.
MEMORY_READ_COST = 16
STORE_READ_COST = 500  # of one entry from disk or from other processes, at about 1 GB/s
PLAIN_READ_COST = 80  # of one entry from a file that needs no decoding, at a few GB/s
# Packing one entry, beyond the Gram matrix's own multiplications; measured at orders 64 to 300.
GRAM_PACKING_COST = 12
# A whole spectrum and a few vectors from a Gram matrix cost this times the cube of the order; measured at 200 to 500.
EIGEN_COST = 5
KRYLOV_STEPS = 5  # that a long mode takes if its spectrum suits the sketch
# The small factorisations and Python calls of the start, and of each step.
SKETCH_START_OVERHEAD = 90_000_000
SKETCH_STEP_OVERHEAD = 30_000_000
# The sketch has this many times fewer columns than the unfolding, but between these many for each vector sought.
SKETCH_COMPRESSION = 64
SKETCH_BUCKETS_PER_VECTOR = 16, 128

# ---- Sparse tensors ----

SPARSE_ENTRY_WORK = 16  # what fetching one entry costs, counted in multiplications
GATHER_ROWS_AHEAD = 32  # by which a copy of scattered rows prefetches them
SPARSE_TASKS_PER_THREAD = 8  # more tasks even out the threads' work, but split more groups between two tasks
# Entries of a projection formed at a time, and read again while still in the cache.
SPARSE_ROW_BLOCK = 1 << 19
SPARSE_SLAB_BLOCK = 1 << 18  # the same for partly contracted cores, when a Tucker model is evaluated
SPARSE_PANEL = 16  # columns multiplied by A A^H at a time, which bounds the memory that A^H b takes
SMALL_PROJECTION = 1 << 18  # entries up to which a projection is formed as a dense array, which is simplest
# A projection's unfolding of up to this many entries is formed once and kept. A larger one is formed again, a block
# at a time, for each product, which takes longer but needs no more memory than the non-zeros do.
FORMED_UNFOLDING = 1 << 24

# ---- Data with gaps ----

# A batch of entries that is compared with a model is an eighth of the data, but between these sizes. Larger ones
# spend less time in Python, between parallel regions, and need more memory.
BATCHES_PER_PASS = 8
SMALLEST_BATCH = 1 << 18
LARGEST_BATCH = 1 << 21
# Up to this share of an array, gaps are listed and filled one by one. With more, the whole model is the quicker.
LISTED_GAPS = 0.05
# Taking a gap out of a Tucker model's equations costs about this many multiplications, and Python's calls cost as much
# as so many gaps.
GAP_WORK, FEWEST_GAPS = 2500, 2000
PASS_WORK = 30  # multiplications that take as long as an entry does in a pass that writes an array
# Rows are solved side by side up to this rank for each lane of a vector. On AVX2 that was three times as fast up to
# rank 30 and no faster at 400; with two lanes it was slower at rank 64.
SOLVE_RANK_PER_LANE = 16
ROW_GRAM_ENTRIES = 1 << 20  # of the rows' Gram matrices that exist at a time; more would leave the cache
PAIR_ENTRIES = 1 << 21  # of products of pairs of factor columns, and of their contraction with the weights
LONGEST_RUN = 1 << 14  # listed entries of one slice that a thread sums; shorter runs take more Gram matrices

# ---- Data on disk and on other processes ----

# A block is a sixteenth of the data, but between these two sizes in bytes. Larger blocks take fewer calls to the
# storage library, and more memory.
BLOCKS_PER_PASS = 16
SMALLEST_BLOCK = 4 << 20
LARGEST_BLOCK = 96 << 20
LOADED_BYTES = 8 << 20  # An array on disk of at most this size is read into memory at once.
# Above this size, the sequential HOSVD starts with a mode that shrinks the data well.
REORDERED_BYTES = 256 << 20
LONG_READ = 32 << 10  # bytes in a row from which a read costs little more than its share of a sequential one
SKIPPED_BYTES = 1 << 20  # A selection is read in separate runs where that leaves out this much between them.
# A block that is assembled from memory is kept small, to stay in the cache, but has this many times the entries of
# the sum to which it adds, so that the adding costs little.
BLOCK_PER_SUM = 4
# Regions are sent in pieces of about this size, and at most twice it. Smaller pieces need less buffer memory, but
# more messages.
MESSAGE_BYTES = 8 << 20
# A waiting process polls for POLL_SECONDS, which gives the lowest latency, and from then on sleeps between polls,
# which frees its core for the process that it waits for.
POLL_SECONDS = 0.02
SLEEP_SECONDS = 2e-4
# Nodes' blocks of up to this many entries are copied into one stack, and each thread takes whole nodes, which saves
# a Python call for each node. Larger blocks gain more from a dimension tree.
SMALL_NODE_BLOCK = 1 << 14

# ---- Compression ----

BANDED_BATCH = 2_000_000_000  # multiplications between two looks for Ctrl-C
# Entries that are rounded or compared at a time, in the second-level cache. They are too few to be deferred.
CODING_BLOCK = 1 << 16
QUANTISER_PIECES = 32  # pieces of an array whose sums are taken apart, whichever thread takes them

# ---- Tags ----

# A block of queries holds at most this many scores, and this many queries. Larger blocks spend less time in Python;
# smaller ones need less memory and are shared out more evenly among threads.
BLOCK_SCORES = 1 << 21
BLOCK_QUERIES = 256
