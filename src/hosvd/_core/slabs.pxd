from hosvd._core.product_plan cimport Plan, Scratch


cdef bint plan_slabs(Plan* plan) noexcept nogil

cdef void run_slabs(const Plan* plan, Py_ssize_t task, Py_ssize_t stop, Scratch* scratch) noexcept nogil
