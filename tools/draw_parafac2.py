"""Draws docs/images/parafac2.png, from the first example of the guide to PARAFAC2."""

import re
from pathlib import Path

from matplotlib import pyplot

docs = Path(__file__).resolve().parents[1] / "docs"
exec(re.findall(r"```python\n(.*?)```", (docs / "parafac2.md").read_text("utf-8"), re.DOTALL)[0], {})
pyplot.gcf().savefig(docs / "images/parafac2.png", dpi=85)
