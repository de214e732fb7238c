"""A CP fit in which every process runs the fit of `CPD`, in step with the others."""

import numpy as np

from hosvd._cp.fit import CPFit
from hosvd._cp.solver import CPD
from hosvd._fit.monitor import Monitor
from hosvd._objectives.loss_options import as_loss, check_suits
from hosvd._operands.convert import check_observed
from hosvd.distributed._consensus.network import STAGES
from hosvd.distributed._model import ClusterReport, DistributedCP, Report, Traffic
from hosvd.distributed._sharding.tensor import InputTensor
from hosvd.distributed._spread.local import local_operands
from hosvd.distributed._spread.operands import SpreadComplete, SpreadOperand, SpreadWeighted


def fit_in_step(solver: CPD, tensor: InputTensor) -> tuple[DistributedCP, SpreadOperand]:
    """The model that `solver` would fit to the whole tensor, and the operand for that tensor.

    The solver's options refer to modes by position, and are the same on all processes.
    """
    comm, parts = tensor.comm, local_operands(tensor, tensor.own_pieces())
    operand = SpreadWeighted(parts) if parts.have_gaps else SpreadComplete(parts)
    check_observed(operand)
    check_suits(as_loss(solver.loss), operand)
    fit = CPFit(solver, operand, "DistributedCPD")
    best = fit.run()
    comm.stage = "coordination"
    fit.monitor.warn_unless_done()
    return fit.model(best, DistributedCP, report=_report(operand, fit.monitor)), operand


def _report(operand: SpreadOperand, monitor: Monitor) -> Report:
    """The processes appear as one cluster that holds the whole tensor. Their messages are counted by the transport."""
    shape = operand.shape
    regions = [region for own in operand.regions for region in own]
    mode = int(np.argmax(shape))
    grid = tuple(len({region[m].start for region in regions}) for m in range(len(shape)) if m != mode)
    nothing = dict.fromkeys(STAGES, Traffic(0, 0, 0))
    cluster = ClusterReport(
        range(shape[mode]), grid, np.square(monitor.history), monitor.converged, 1.0, None, nothing
    )
    return Report(mode, (0,) * len(shape), (cluster,))
