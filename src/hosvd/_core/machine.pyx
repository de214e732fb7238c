"""What this build and this processor offer: OpenMP, and the instruction set of the vector loops."""

import os

from libc.limits cimport INT_MAX

from hosvd._core import tuning

cdef extern from "loops/isa.h" nogil:
    int best_isa()
    const char* HOSVD_BASELINE_NAME

cdef extern from "loops/machine.h" nogil:
    int team_size(int threads)

cdef extern from * nogil:
    """
    #ifdef _OPENMP
    #include <omp.h>
    #define HOSVD_OPENMP _OPENMP
    #else
    #define HOSVD_OPENMP 0
    #define omp_get_max_threads() 1
    #endif
    """
    int HOSVD_OPENMP
    int omp_get_max_threads()

cdef Py_ssize_t TASKS_PER_THREAD = tuning.TASKS_PER_THREAD
cdef int active = best_isa()
cdef int largest_dynamic_team = 0 if os.environ.get("OMP_DYNAMIC", "").strip().lower() == "false" else INT_MAX


cdef int team(int threads) noexcept nogil:
    """The `num_threads` of every parallel region. Its results must not depend on how many that is."""
    return threads if threads > largest_dynamic_team else team_size(threads)


def fix_teams_above(int threads):
    """Do for larger teams what OMP_DYNAMIC=false does for all: a test for races needs the threads that it asks for."""
    global largest_dynamic_team
    largest_dynamic_team = min(threads, largest_dynamic_team)


cdef Py_ssize_t task_count(double portions, int threads) noexcept nogil:
    """Into how many tasks to cut work that has so many portions worth a task: equally many for each thread."""
    return threads * <Py_ssize_t>max(1, min(portions / threads, TASKS_PER_THREAD)) if threads > 1 else 1


cdef int active_isa() noexcept nogil:
    return active


def openmp_version():
    """The date of the OpenMP standard that this build uses, or 0 without OpenMP."""
    return HOSVD_OPENMP


def openmp_threads():
    return omp_get_max_threads()


def instruction_sets():
    """Those that this processor runs, slowest first."""
    return [HOSVD_BASELINE_NAME.decode(), "avx2", "avx512"][:best_isa() + 1]


def instruction_set():
    return instruction_sets()[active]


def use_instruction_set(name):
    global active
    available = instruction_sets()
    if name not in available:
        raise ValueError(f"this processor does not run the instruction set {name!r}: choose from {available}")
    active = available.index(name)
