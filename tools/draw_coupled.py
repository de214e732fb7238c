"""Draws docs/images/coupled.png from the guide's first example, given the outside data: draw_coupled.py DATA."""

import re
import sys
from pathlib import Path

import hosvd

docs, example = Path(__file__).resolve().parents[1] / "docs", {}
source = re.search(r"```python\n(.*?)hosvd.plot", (docs / "coupled.md").read_text("utf-8"), re.DOTALL)[1]
exec(source.replace('"data/', f'"{sys.argv[1]}/'), example)
figure = hosvd.plot.factors(example["model"], categorical=["subject", "marker", "microbe"])
figure.savefig(docs / "images/coupled.png", dpi=70)
