"""That the suite's problems are the real ones, and that it times no wrong answer."""

import gymnasium
import gymnax
import jax
import numpy as np
import pytest

import pgjax
from benchmarks import problems
from benchmarks.suite import report
from benchmarks.suite.case import Case, Contest, Peer, Side, certain, measure
from tests.support import KEY


@pytest.mark.parametrize(
    ("ours", "name", "options"),
    [
        (problems.taxi, "Taxi-v4", {}),
        (lambda: problems.lake(8), "FrozenLake8x8-v1", {"reward_schedule": (1, -1, 0)}),
    ],
)
def test_the_tables_are_gymnasiums(ours, name, options):
    theirs = pgjax.envs.from_gymnasium(gymnasium.make(name, **options), discount=0.99)
    found, wanted = pgjax.optimal(ours()), pgjax.optimal(theirs)
    np.testing.assert_allclose([*found.q.ravel(), found.value], [*wanted.q.ravel(), wanted.value])


def test_the_cart_and_pole_are_gymnaxs():
    env, params = gymnax.make("CartPole-v1")
    ours, state = env.reset(KEY, params)
    for action in (1, 1, 0, 1, 1, 1):
        theirs, state, *_ = env.step(KEY, state, action, params)
        ours = jax.jit(problems.CartPole().step)(KEY, ours, action, None)[0]
    np.testing.assert_allclose(ours, theirs, rtol=1e-4)


@pytest.mark.parametrize(("answer", "verdict"), [(1.0, "missed"), (2.0, "WRONG")])
def test_a_peer_is_checked_before_it_is_timed_or_skipped_by_name(answer, verdict, tmp_path):
    peers = [
        Peer("rival", lambda: Side(lambda key: answer, certain), target=1e9),
        Peer("ghost", lambda: None, needs="no_such_module"),
    ]
    result = measure(Case("one", lambda: Contest(Side(lambda key: 1.0, certain), 1.0, peers)), 1)
    assert result["verdict"] == verdict
    assert ("ratio" in result["sides"][1]) == (verdict != "WRONG")
    assert "ghost (no_such_module): not installed" in report.row(result)
    report.plot([result], "a machine", tmp_path / "results.png")
    assert (tmp_path / "results.png").stat().st_size
