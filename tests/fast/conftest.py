import numpy as np
import pytest

import imlir
from imlir.lowering.fast import target

UNITS = {"AVX-512": target.AVX512, "AVX2": target.AVX2, "NEON": target.NEON}


class Paths:
    """Runs `@main` on both paths, in a session whose worker tunes work of any size, on three threads."""

    def __init__(self, session):
        self.session = session
        self.in_worker("from imlir.lowering.fast import costs; costs.WORTHWHILE = 1")
        self.use("AVX2")

    def in_worker(self, code):
        self.session._core.worker.call("preparing a test", exec, code, {})

    def use(self, unit):
        self.in_worker(f"from imlir.lowering.fast import target; target.host = target.Target(*{UNITS[unit]}, 3)")
        self.session._core.toolbox.version += 1

    def define(self, source):
        self.session.execute(":reset")
        self.session.execute(source)

    def call(self, *arguments, fast=True):
        self.session.execute(f":set fast {'on' if fast else 'off'}")
        results = self.session["@main"](*arguments)
        # Tuning that fails falls back on the plain path, and any comparison would pass.
        assert self.session._core.runner.last_call.served_by == ("cpu, tuned" if fast else "cpu")
        return results if isinstance(results, tuple) else (results,)

    def compare(self, source, arguments, tolerance=0):
        """NaN and infinity must stand in the same places."""
        self.define(source)
        for plain, tuned in zip(self.call(*arguments, fast=False), self.call(*arguments), strict=True):
            plain, tuned = (np.asarray(x, np.float64 if tolerance else None) for x in (plain, tuned))
            if tolerance:
                scale = np.abs(plain[np.isfinite(plain)]).max(initial=1)
                np.testing.assert_allclose(tuned, plain, rtol=0, atol=tolerance * scale, err_msg=source)
            else:
                np.testing.assert_array_equal(tuned, plain, err_msg=source)


@pytest.fixture(scope="package")
def shared_paths():
    with imlir.Session() as session:
        yield Paths(session)


@pytest.fixture
def paths(shared_paths):
    shared_paths.use("AVX2")
    return shared_paths


@pytest.fixture(params=list(UNITS))
def each_width(request, shared_paths):
    shared_paths.use(request.param)
    return shared_paths
