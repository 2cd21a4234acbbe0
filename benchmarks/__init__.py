"""imlir beside its peers. `make bench` runs them all; `python -m benchmarks NAME` runs one."""

import os

# These would hold NumPy to the kernels of an older processor. OpenBLAS reads them as it loads.
for _variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(_variable, None)
