import numpy as np
import pytest

import imlir
from generator import tuned


class Paths:
    """Runs `@main` on both paths, in a session whose worker tunes work of any size, on three threads."""

    def __init__(self, session):
        self.session = session
        self.use("AVX2")

    def use(self, unit):
        tuned.configure(self.session, unit)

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
        for plain, fast in zip(self.call(*arguments, fast=False), self.call(*arguments), strict=True):
            plain, fast = (np.asarray(x, np.float64 if tolerance else None) for x in (plain, fast))
            if tolerance:
                scale = np.abs(plain[np.isfinite(plain)]).max(initial=1)
                np.testing.assert_allclose(fast, plain, rtol=0, atol=tolerance * scale, err_msg=source)
            else:
                np.testing.assert_array_equal(fast, plain, err_msg=source)


@pytest.fixture(scope="package")
def shared_paths():
    with imlir.Session() as session:
        yield Paths(session)


@pytest.fixture
def paths(shared_paths):
    shared_paths.use("AVX2")
    return shared_paths


@pytest.fixture(params=["AVX-512", "AVX2", "NEON"])
def each_width(request, shared_paths):
    shared_paths.use(request.param)
    return shared_paths
