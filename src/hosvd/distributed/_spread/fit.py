"""A CP fit in which every process runs the driver of `CPD`, in step with the others."""

import numpy as np

from hosvd._cp.constraints import Constraints
from hosvd._cp.driver import CPDriver
from hosvd._cp.solver import CPD
from hosvd._operands.convert import check_observed
from hosvd._runtime.convergence import Callback, Monitor
from hosvd._runtime.memory import check_fits
from hosvd._runtime.options import make_generator
from hosvd.distributed._comm.communicator import Communicator
from hosvd.distributed._comm.session import asks_to_stop
from hosvd.distributed._consensus.network import STAGES
from hosvd.distributed._model import ClusterReport, DistributedCP, Report, Traffic
from hosvd.distributed._sharding.tensor import InputTensor
from hosvd.distributed._spread.operands import SpreadOperand, spread_operand
from hosvd.distributed._spread.parts import local_parts
from hosvd.distributed._starts import InPlaceStarts


def fit_in_step(solver: CPD, tensor: InputTensor) -> tuple[DistributedCP, SpreadOperand]:
    """The model that `solver` would fit to the whole tensor, and the operand for that tensor.

    The solver's options refer to modes by position, and are the same on all processes but for the callback.
    """
    comm, remedy = tensor.comm, "choose a smaller rank"
    check_fits("the factors", (sum(tensor.shape), solver.rank), tensor.dtype, remedy, copies=4)
    check_fits("the normal equations", (solver.rank,) * 2, float, remedy, copies=len(tensor.shape) ** 2)
    operand = spread_operand(local_parts(tensor, tensor.own_pieces()))
    check_observed(operand)
    constraints = Constraints.resolve(operand, solver.rank, solver.nonnegative)
    loss, auto = solver._loss(operand, constraints), solver.method == "auto"
    monitor = solver._monitor_of(operand, loss)
    monitor.name, monitor.callback = "DistributedCPD", _on_all_processes(comm, solver.callback)
    monitor.show()

    comm.stage = "start"
    starts = InPlaceStarts(operand, solver.rank, constraints, make_generator(solver.rng))
    entrants = starts.choose(solver.init, solver.starts, search=auto)
    comm.stage = "polish"
    fit = CPDriver(loss, auto).fit(entrants, monitor)
    comm.stage = "coordination"
    fit = fit._replace(state=fit.state._replace(factors=operand.gathered(fit.state.factors)))
    model = DistributedCP._of_fit(
        operand, fit, constraints, solver.rank, monitor, report=_report(operand, monitor)
    )
    monitor.warn_unless_done()
    return operand.agreed(model), operand


def _on_all_processes(comm: Communicator, callback: Callback | None) -> Callback | None:
    """A callback that stops all processes if that of any asks to. None if no process has one, which saves messages."""
    if not comm.all_reduce(callback is not None, max):
        return None
    return lambda iteration, error: comm.all_reduce(asks_to_stop(callback, iteration, error), max)


def _report(operand: SpreadOperand, monitor: Monitor) -> Report:
    """The processes appear as one cluster that holds the whole tensor. Their messages are counted by the transport."""
    shape, regions = operand.shape, [region for own in operand.regions for region in own]
    mode = int(np.argmax(shape))
    grid = tuple(len({region[m].start for region in regions}) for m in range(len(shape)) if m != mode)
    nothing = dict.fromkeys(STAGES, Traffic(0, 0, 0))
    cluster = ClusterReport(
        range(shape[mode]), grid, np.square(monitor.history), monitor.converged, 1.0, None, nothing
    )
    return Report(mode, (0,) * len(shape), (cluster,))
