import subprocess
import sys


def test_importing_loads_no_library_that_few_calls_need():
    code = "import sys, hosvd; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], check=True, capture_output=True, text=True
    ).stdout.split()
    assert not {"scipy.optimize", "scipy.special", "scipy.fft", "scipy.io", "pandas", "matplotlib"} & set(
        loaded
    )
