import gc
import os

import hypothesis
import jax
import matplotlib
import pytest

# Compiling is most of the tests' time, and each version of XLA has settings that shorten it.
if jax.__version_info__ < (0, 11):
    os.environ.setdefault(
        "XLA_FLAGS",
        "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1 "
        "--xla_backend_optimization_level=1",
    )
elif jax.__version_info__ >= (0, 12):
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_opt_preset=FAST_COMPILE")
gc.set_threshold(100_000, 50, 100)  # Tracing makes millions of objects, and few are garbage.
matplotlib.use("agg")
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")
pytest.register_assert_rewrite("tests.support")


@pytest.fixture(autouse=True, scope="module")
def _forget_programs():
    """A worker would otherwise grow to several gigabytes."""
    yield
    jax.clear_caches()
    gc.collect()


@pytest.fixture
def compilations():
    """A list that gains an entry whenever XLA compiles a program."""
    seen = []

    def listen(event, seconds, **details):
        if event.endswith("backend_compile_duration"):
            seen.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)
