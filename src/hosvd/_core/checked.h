/* Put in front of every kernel by HOSVD_BOUNDSCHECK=1.
 *
 * A `noexcept` worker cannot raise, and on an OpenMP thread Cython loses even the exception that it means to
 * print. So an index error there ends the process, after naming the worker.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdio.h>

#define PyErr_WriteUnraisable(worker)                                  \
    (fprintf(stderr, "In %s:\n", PyUnicode_AsUTF8AndSize(worker, NULL)), \
     Py_FatalError("an index check failed in a worker"))
