"""imlir beside its peers. `make bench` runs them all; `python -m benchmarks NAME` runs one."""
