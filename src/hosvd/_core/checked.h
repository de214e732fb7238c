/* Put in front of every kernel by HOSVD_BOUNDSCHECK=1.
 *
 * A `noexcept` worker cannot raise, and on an OpenMP thread Cython loses even the exception that it means to
 * print. So an index error there ends the process, after naming the worker.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#define PyErr_WriteUnraisable(worker) \
    (PyErr_WriteUnraisable(worker), Py_FatalError("an index check failed in the worker named above"))
