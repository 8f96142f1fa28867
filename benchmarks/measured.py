"""The share model on two-share.h5, whose leakage and noise are measured."""

from common import evelab, header, measured_data, row

path = measured_data() / "two-share.h5"
evelab("evaluate", path, "--model", "share", "--model", "share-blind")  # compiles the kernels
header("model", "traces to disclosure", "bits a trace", "fit (s)", "parameters")
for name, options in (
    ("with masks", []),
    ("without masks", ["--ignore-masks"]),
    ("mlp-small", ["--model", "mlp-small"]),
):
    (own,) = evelab("evaluate", path, *options).result["results"]
    row(name, own["traces_to_disclosure"], own["perceived_information"], own["fit_seconds"], own["parameters"])
others = ",".join(str(byte) for byte in range(16) if byte != 2)
print("\nThe other 15 bytes:", evelab("evaluate", path, "--byte", others).result["verdict"])
