"""A quick, seeded part of benchmarks/calibration.py, and the cases that it leaves out."""

import collections

import numpy as np
import pytest

import pgjax
from benchmarks import calibration, families

ONE = np.ones(1)


def verdicts(sample, exact, runs, **options):
    rng = np.random.default_rng(0)
    reports = [pgjax.check_samples(sample(rng), exact, **options) for _ in range(runs)]
    return collections.Counter(report.verdict for report in reports)


def lognormal(rng, count, sigma):
    """Noise with mean zero."""
    return np.expm1(rng.normal(-(sigma**2) / 2, sigma, (count, 1)))


@pytest.mark.parametrize(
    "name",
    [
        "Gaussian, 1",
        "Gaussian, 1,000",
        "lognormal σ = 2",
        "Student t, 3 degrees",
        "reward in 1 of 30",
    ],
)
def test_verdicts_are_right_and_cheap(name):
    family = families.TUNED[name]()
    right, six, ten = calibration.run_cells(family, [0, 0.06, 0.1], runs=6)
    assert (right.passed, six.passed, ten.biased) == (1, 0, 1)
    assert right.draws < family.allowance * calibration.oracle_draws(family.spectrum)


def test_the_oracle_is_the_textbook_test_in_one_dimension():
    expected = ((2.326 + 0.674) / 0.05) ** 2
    assert calibration.oracle_draws(ONE) == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize(("size", "deviation"), [(1, 0.5), (30, 0.2)])
def test_alpha_bounds_both_errors_at_their_edges(size, deviation):
    exact = np.eye(size)[0]

    def rates(bias):
        def sample(rng):
            return (1 + bias) * exact + deviation * rng.normal(size=(1024, size))

        return verdicts(sample, exact, 200, alpha=0.1)

    assert rates(0.0501)["pass"] <= 20
    assert rates(-0.0249)["biased"] <= 20
    assert rates(0)["pass"] > 100


@pytest.mark.parametrize(("count", "sigma"), [(64, 2), (256, 3), (2000, 3)])
def test_a_long_tail_is_not_taken_for_a_bias(count, sigma):
    assert verdicts(lambda rng: 2 + lognormal(rng, count, sigma), 2 * ONE, 200)["biased"] <= 2


def test_a_long_tail_does_not_hide_a_bias():
    assert verdicts(lambda rng: 1.0501 + lognormal(rng, 128, 2) / 30, ONE, 400)["pass"] <= 4


@pytest.mark.parametrize("hum", [0, 0.1])
@pytest.mark.parametrize("chance", [1e-2, 1e-3, 1e-4])
def test_a_rare_reward_is_not_taken_for_a_bias(chance, hum):
    def sample(rng):
        return (rng.random((1000, 1)) < chance) / chance + hum * rng.normal(size=(1000, 1))

    assert verdicts(sample, ONE, 100) == {"inconclusive": 100}


def test_draws_that_never_overlap_do_not_pass_for_lack_of_overlap():
    size = 4096
    grads = (1.5 * size**0.5 * (np.arange(size) == i) for i in range(2048))
    assert pgjax.check_samples(grads, np.full(size, size**-0.5)).verdict != "pass"


def test_the_noise_of_many_entries_is_not_taken_for_a_bias():
    exact = np.full(1000, 1000**-0.5)
    assert not verdicts(lambda rng: rng.normal(exact, 0.3, (1024, 1000)), exact, 5)["biased"]


def test_a_wrong_scale_shows_through_the_noise_of_many_entries():
    rng, exact = np.random.default_rng(0), np.full(10_000, 0.01)
    assert pgjax.check_samples(-exact + rng.normal(size=(800, 10_000)), exact).scale < -0.8
    report = pgjax.check_samples(2 * exact + rng.normal(size=(800, 10_000)), exact)
    assert report.verdict == "biased"
    assert report.bias_interval[0] < 1 < report.bias_interval[1]


def test_neighbours_that_depend_on_each_other_raise_no_alarm():
    def sample(rng):
        return 1 + np.repeat(rng.normal(0, 3, (256, 1)), 32, axis=0)

    assert verdicts(sample, ONE, 100)["biased"] <= 1


@pytest.mark.parametrize("scale", [1e-3, 1, 50])
@pytest.mark.parametrize(
    ("mean", "verdict"), [([1, 0], "pass"), ([1, 0.1], "biased"), ([-1, 0], "biased")]
)
def test_up_to_scale_forgives_only_a_positive_factor(scale, mean, verdict):
    grads = scale * np.random.default_rng(0).normal(mean, 0.3, (4000, 2))
    report = pgjax.check_samples(grads, [1, 0], up_to_scale=True)
    assert report.verdict == verdict
    assert report.scale == pytest.approx(scale * mean[0], rel=0.02)
    assert report.bias == pytest.approx(np.hypot(mean[0] - 1, mean[1]), abs=0.02)
    assert report.causes == (("sign-flipped",) if mean[0] < 0 else ())


def test_the_figures_of_a_report():
    rng, exact = np.random.default_rng(0), 2 * np.eye(500)[0]
    grads = 3 * np.eye(500)[0] + 3 * np.eye(500)[1] + 2 * rng.normal(size=(1000, 500))
    report = pgjax.check_samples(grads, exact)
    # The noise alone has length 1.4, which would make these 3.5 and 48° if it were left in.
    assert report.bias == pytest.approx(10**0.5, abs=0.2)
    assert report.angle == pytest.approx(45, abs=2)
    assert report.bias_interval[0] < 10**0.5 < report.bias_interval[1]
    assert report.scale == pytest.approx(grads[:, 0].mean() / 2)
    assert report.variance == pytest.approx(grads.var(0, ddof=1).sum())
    assert (report.draws, report.draws_needed, report.tolerance) == (1000, 1000, 0.1)
