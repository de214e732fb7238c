"""Chooses a CP rank for fluorescence measurements with missing values, and draws the factors.

The data (Nikolajsen, Booksh, Hansen and Bro, 2003) comes with TensorLy.
"""

from tensorly.datasets import load_kinetic

import hosvd

data = load_kinetic()
observed = ~data.missing_values_position
print(f"shape {data.tensor.shape}, {1 - observed.mean():.1%} missing")

# Concentrations and spectra cannot be negative.
scan = hosvd.rank_scan(data.tensor, range(1, 6), mask=observed, nonnegative=True)
model = scan.models[scan.suggested_rank]
print(scan)
print(f"suggested: {model}")
print(hosvd.kruskal_condition(model))

hosvd.plot.rank_scan(scan).savefig("kinetic-scan.png")
names = ["sample", "emission", "excitation", "time"]
hosvd.plot.factors(model, names=names, categorical=0).savefig("kinetic-factors.png")
hosvd.plot.influence(hosvd.influence(model, data.tensor, mask=observed)).savefig("kinetic-influence.png")
print("pictures: kinetic-scan.png, kinetic-factors.png, kinetic-influence.png")
