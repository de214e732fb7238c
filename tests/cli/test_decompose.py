import os
import subprocess
import sys
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from processes import python_running

import hosvd

pytestmark = pytest.mark.usefixtures("x")


@pytest.mark.parametrize(
    "line",
    [
        "tucker x.npy -r 2",
        "tucker sparse.tns --rank 2,2,2",
        "tucker dense.tns --max-error 1e-6 --sequential --threads 1",
        "tucker x.npy -r 2 --method sketch",
        "tucker gaps.npy -r 2 --hooi --missing",
        "cp x.npy -r 2 --seed 3",
        "cp gaps.npy -r 2 --missing --nonnegative",
        "cp x.npy -r 2 --clusters 2 --overlap 4 --grid 2,2",
    ],
)
def test_file_in_model_out(run, x, line):
    fitted = run(f"{line} -o model")
    assert not fitted.err
    np.testing.assert_allclose(hosvd.load("model").to_dense(), x, atol=1e-4)
    assert fitted.summary["shape"] == "8 x 9 x 30"
    assert fitted.summary["rank"] == ("2" if line.startswith("cp") else "2 x 2 x 2")
    assert float(fitted.summary["relative error"]) < 1e-4
    assert run("info model").summary.items() < fitted.summary.items()


def test_plots(run):
    assert run("tucker x.npy -r 2 --plot a.svg").status == run("cp x.npy -r 2 --plot b.PNG").status == 0
    assert "singular value" in Path("a.svg").read_text(encoding="utf-8")
    assert Path("b.PNG").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(("name", "settings"), [("p.pgf", {}), ("p.png", {"text.usetex": True})])
def test_a_plot_that_needs_tex_is_refused_before_the_work(run, monkeypatch, name, settings):
    monkeypatch.setenv("PATH", "")
    with matplotlib.rc_context(settings):
        result = run(f"tucker absent.npy -r 2 --plot {name}")
    assert result.failed_with(f"cannot draw '{name}'"), result
    assert "tex" in result.err


def test_a_failure_to_draw_the_model_is_one_line(run, monkeypatch):
    def fail(model, ax):
        raise OverflowError("too many cells\nand a page of advice")

    monkeypatch.setattr(hosvd.plot, "spectra", fail)
    assert run("tucker x.npy -r 2 --plot p.png").failed_with("cannot draw 'p.png': too many cells\n")
    assert not Path("p.png").exists()


def test_info(run):
    assert run("info x.npy").summary == {
        "tensor": "dense",
        "shape": "8 x 9 x 30",
        "type": "float64",
        "size": "17.3 kB",
    }
    assert run("info sparse.tns --shape 8,9,60").summary["density"] == "0.5"
    assert "threads" in run("info").summary
    assert run("--version").out == f"hosvd {hosvd.__version__}\n"


@pytest.mark.filterwarnings("default::hosvd.ConvergenceWarning")
def test_a_warning_is_one_line(run):
    fitted = run("cp x.npy -r 2 --method als --max-iter 2")
    assert fitted.summary["iterations"] == "2, not converged"
    assert fitted.err.startswith("hosvd: warning: CPD stopped at max_iter=2")
    assert fitted.err.count("\n") == 1


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("tucker absent.npy -r 2", "absent.npy: "),
        ("tucker old.npz -r 2", "also uses that file"),
        ("tucker notes.txt -r 2", "notes.txt"),
        ("tucker x.npy -r 0", "at least 1"),
        ("tucker x.npy -r 2,2", "rank"),
        ("tucker x.npy -r two", "whole numbers"),
        ("tucker gaps.npy -r 2", "--missing"),
        ("tucker x.npy --hooi", "needs --rank"),
        ("tucker x.npy -r 2 --tol 0", "--tol cannot be used without --hooi"),
        ("tucker x.npy -r 2 --plot p.doc", ".png"),
        ("tucker x.npy -r 2 --plot nowhere/p.png", "its folder"),
        ("cp x.npy", "--rank"),
        ("cp sparse.tns -r 2 --missing", "dense"),
        ("cp x.npy -r 2 --clusters 2 --loss poisson", "loss cannot be used on a network"),
        ("cp x.npy -r 1000000000", "memory"),
        ("fit x.npy", "invalid choice"),
    ],
)
def test_bad_input_is_one_line_and_the_old_output_stays(run, line, cause):
    Path("old.npz").write_text("old")
    Path("notes.txt").write_text("some words\n")
    before = sorted(os.listdir())
    result = run(f"{line} -o old.npz")
    assert result.failed_with(cause), result
    assert (Path("old.npz").read_text(), sorted(os.listdir())) == ("old", before)


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failure_while_writing_leaves_both_outputs(run, monkeypatch, failure):
    def fail(file, array, **options):
        file.write(b"half")
        raise failure

    monkeypatch.setattr(np.lib.format, "write_array", fail)
    for name in "m.npz", "p.svg":
        Path(name).write_text("old")
    assert run("tucker x.npy -r 2 -o m.npz --plot p.svg").failed_with("")
    assert Path("m.npz").read_text() == Path("p.svg").read_text() == "old"


def test_progress_bars_show_on_a_terminal(run, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "HOSVD" in run("tucker x.npy -r 2").err
    assert not run("tucker x.npy -r 2 --no-progress").err


def test_tensor_commands_need_no_extras(tmp_path):
    without_extras = "sys.modules.update(dict.fromkeys(['pandas', 'matplotlib', 'mpi4py']))"
    command = python_running("cp x.npy -r 2", "tags search m t", before=without_extras)
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1
    assert "shape:" in result.stdout
    assert result.stderr.startswith("hosvd: error: hosvd.tags needs pandas")


@pytest.mark.filterwarnings("default::hosvd.ConvergenceWarning")
@pytest.mark.parametrize("command", ["cp --method als", "tucker --nonnegative"])
def test_a_command_goes_on_from_its_checkpoint(run, x, tmp_path, command):
    line = f"{command} x.npy -r 2 --tol 1e-3"
    assert "max_iter" in run(f"{line} --checkpoint fit.npz --max-iter 2").err
    assert run(f"{command} x.npy -r 3 --checkpoint fit.npz").failed_with("another rank")
    assert run(f"{line} --checkpoint fit.npz -o fit.npz").failed_with("also uses that file")
    assert "converged" in run(f"{line} --checkpoint fit.npz --checkpoint-seconds 0.1").summary["iterations"]
    assert not (tmp_path / "fit.npz").exists()
    assert run(f"{line} --checkpoint-seconds 5").failed_with("needs --checkpoint")
    assert run("tucker x.npy -r 2 --checkpoint fit.npz").failed_with("without --hooi")


@pytest.mark.parametrize(("command", "other"), [("cp", "tucker --hooi"), ("tucker --hooi", "cp")])
def test_a_command_starts_from_yesterdays_model_and_replaces_it(run, x, command, other):
    np.save("old.npy", x[:, :, :20])
    assert not run(f"{command} old.npy -r 2 -o model.npz").err
    assert not run(f"{command} x.npy -r 2 --init model.npz -o model.npz").err
    model = hosvd.load("model.npz")
    assert model.shape == x.shape
    assert model.history[0] < 1e-7
    assert run(f"{other} x.npy -r 2 --init model.npz").failed_with("--init needs a")


@pytest.mark.filterwarnings("default::hosvd.ConvergenceWarning")
@pytest.mark.parametrize("command", ["cp --method als", "tucker --nonnegative"])
def test_a_fit_that_was_stopped_goes_on_though_it_replaced_its_start(run, x, command):
    run(f"{command} x.npy -r 2 --max-iter 1 -o model.npz")
    np.save("next.npy", x**2)
    line = f"{command} next.npy -r 2 --init model.npz -o model.npz --checkpoint fit.npz"
    stopped = run(f"{line} --max-iter 2").summary
    assert stopped["iterations"] == "2, not converged"
    assert run(f"{line} --tol 1e-3").status == 0
    assert hosvd.load("model.npz").history[0] < float(stopped["relative error"])


def test_infinity_is_not_taken_for_a_gap(run, x):
    np.save("inf.npy", np.where(x == x.max(), np.inf, x))
    assert run("cp inf.npy -r 1 --missing").failed_with("replace it")
