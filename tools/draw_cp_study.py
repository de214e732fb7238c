"""Draws docs/images/cp-*.png by running the study at the top of the CP guide, so that they show what its code does."""

import contextlib
import re
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib

matplotlib.use("agg")
matplotlib.rcParams["savefig.dpi"] = 80

docs = Path(__file__).resolve().parents[1] / "docs"
simulation, analysis, *_ = re.findall(r"```python\n(.*?)```", (docs / "cp.md").read_text("utf-8"), re.DOTALL)
with TemporaryDirectory() as folder, contextlib.chdir(folder):
    exec(simulation + analysis, {})
    for picture in Path().glob("*.png"):
        (docs / "images" / f"cp-{picture.name}").write_bytes(picture.read_bytes())
