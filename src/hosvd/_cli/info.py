"""`hosvd info`, and the summaries that other commands print."""

import math
import os
from collections.abc import Iterable
from typing import Any

import numpy as np
import scipy.sparse

from hosvd._archive import is_archive
from hosvd._cli.arguments import Commands, Options, add_command, add_tensor_options
from hosvd._cli.compressed import describe_compressed
from hosvd._cli.inputs import read_input
from hosvd._cli.output import print_summary
from hosvd._compress.array import Compressed
from hosvd._compress.dataset import CompressedDataset
from hosvd._config import show_config
from hosvd._coupled.model import CoupledCP
from hosvd._cp.model import CP
from hosvd._io.simulation.array import FileArray
from hosvd._load import load
from hosvd._objectives.loss_options import loss_name
from hosvd._parafac2.model import PARAFAC2Model
from hosvd._runtime.memory import format_bytes
from hosvd._tucker.model import Tucker

SHOWN_WEIGHTS = 10


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, "info", info)
    parser.add_argument(
        "file", nargs="?", metavar="FILE", help="a tensor, a compressed array or a saved model"
    )
    add_tensor_options(parser)


def info(options: Options) -> None:
    """Describe a tensor, a compressed array, a saved model or, without a file, this installation."""
    if options.file is None:
        show_config()
        return
    is_saved = not os.path.isdir(options.file) and is_archive(options.file)
    content = load(options.file) if is_saved else read_input(options)
    if isinstance(content, Compressed | CompressedDataset):
        print_summary(describe_compressed(content, os.path.getsize(options.file)))
        return
    is_tensor = isinstance(content, np.ndarray | FileArray) or scipy.sparse.issparse(content)
    print_summary(describe_tensor(content) if is_tensor else describe_model(content))


def _sizes(shape: Iterable[int]) -> str:
    return " x ".join(map(str, shape))


def _layout(x: Any) -> dict[str, object]:
    names = {"modes": ", ".join(map(str, x.dims))} if getattr(x, "dims", None) else {}
    return {**names, "shape": _sizes(x.shape), "type": x.dtype}


def describe_tensor(x: Any) -> dict[str, object]:
    rows = _layout(x)
    if not scipy.sparse.issparse(x):
        chunks = {"chunks": _sizes(x.chunks)} if isinstance(x, FileArray) and x.chunks else {}
        size = format_bytes(math.prod(x.shape) * x.dtype.itemsize)
        return {"tensor": "dense", **rows, "size": size, **chunks}
    density = x.nnz / max(math.prod(x.shape), 1)
    return {"tensor": "sparse", **rows, "stored entries": x.nnz, "density": f"{density:.3g}"}


def _describe_coupled(model: CoupledCP) -> dict[str, object]:
    rows: dict[str, object] = {"model": type(model).__name__, "type": model.dtype, "rank": model.rank}
    for k, (block, names) in enumerate(zip(model.blocks, model.modes, strict=True)):
        sizes = ", ".join(f"{name} ({size})" for name, size in zip(names, block.shape, strict=True))
        own = describe_model(block)
        rows[f"block {k}"] = sizes
        rows |= {f"{name} {k}": own[name] for name in ("relative error", "noise", "weights") if name in own}
    return rows | {"iterations": f"{model.n_iter}, {'converged' if model.converged else 'not converged'}"}


def describe_model(model: Any) -> dict[str, object]:
    if isinstance(model, PARAFAC2Model):
        rows = describe_model(model._aligned()) | {"model": "PARAFAC2", "shape": model._sizes()}
        return {name: value for name, value in rows.items() if name != "compression"}
    if isinstance(model, CoupledCP):
        return _describe_coupled(model)
    if not isinstance(model, Tucker | CP):
        sizes = ", ".join(f"{mode} ({size})" for mode, size in zip(model.modes, model.shape, strict=True))
        ages = ", ".join(f"{age} ({mode})" for mode, age in model.half_lives.items())
        return {
            "model": f"tags, {model.method}",
            "modes": sizes,
            "target": model.target,
            "taggings": model.n_taggings,
            **({"time": f"{model.time}, with half-lives of {ages}"} if model.time else {}),
            "holds": model.holds,
        }
    rows = {
        "model": type(model).__name__ + ", non-negative" * (model.nonnegative is True),
        **_layout(model),
        "rank": _sizes(np.ravel(model.rank)),
        "relative error": "unknown" if math.isnan(model.relative_error) else f"{model.relative_error:.6g}",
        "compression": f"{model.compression_ratio:.4g} to 1",
    }
    if isinstance(model, CP) and model.loss != "squares":
        rows["loss"] = f"{loss_name(model.loss)}, at an objective of {model.objective:.6g}"
    if model.shrinkage is not None and not math.isnan(model.shrinkage.noise):
        rows["noise"] = f"{model.shrinkage.noise:.4g}"
    if model.n_iter:
        rows["iterations"] = f"{model.n_iter}, {'converged' if model.converged else 'not converged'}"
    if isinstance(model, CP):
        weights = " ".join(f"{weight:.4g}" for weight in model.weights[:SHOWN_WEIGHTS])
        rows["weights"] = weights + (" ..." if model.rank > SHOWN_WEIGHTS else "")
    return rows
