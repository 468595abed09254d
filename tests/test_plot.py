import matplotlib.pyplot as plt
import numpy as np
import pytest

import pgjax


@pytest.fixture(autouse=True)
def _rendered():
    yield
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()
    plt.close("all")


def estimate(grad, stderr, draws=10**6):
    return pgjax.Estimate(0, {"w": np.array(grad)}, 0, {"w": np.array(stderr)}, draws)


def test_agreement_puts_each_entry_at_its_exact_value():
    ax = pgjax.plot.agreement(estimate([5, 2], [1, 0.5]), {"w": [4, 1]})
    points, _, (bars,) = ax.containers[0]
    np.testing.assert_allclose(points.get_xydata(), [[4, 5], [1, 2]])
    np.testing.assert_allclose(bars.get_segments()[0][:, 1], [5 - 1.96, 5 + 1.96], atol=1e-3)


def test_agreement_keeps_the_largest_of_many_entries():
    grad = np.arange(10**5)
    ax = pgjax.plot.agreement({"mine": estimate(grad, grad)}, {"w": grad})
    assert ax.containers[0][0].get_xdata().min() == 98_000
    assert "mine" in ax.get_legend_handles_labels()[1]


def test_convergence_shows_the_error_beside_its_prediction():
    ax = plt.subplots()[1]
    estimates = [estimate([3, 4], [0, 1], draws=400), estimate([6, 8], [0, 3], draws=100)]
    assert pgjax.plot.convergence(estimates, {"w": [0, 0]}, ax=ax) is ax
    np.testing.assert_allclose(ax.lines[0].get_xydata(), [[100, 10], [400, 5]])
    np.testing.assert_allclose(ax.lines[1].get_ydata(), [2, 1])


def test_grid_lays_states_out_by_rows_and_blanks_those_that_end():
    image = pgjax.plot.grid(np.arange(6), ["S.#", "H.G"]).images[-1].get_array()
    assert image.tolist() == [[0, 1, None], [None, 4, None]]
    assert pgjax.plot.grid(np.arange(6), (3, 2)).images[-1].get_array()[2, 0] == 4
    assert not pgjax.plot.grid(np.ones(10_000)).texts
    with pytest.raises(ValueError, match="square"):
        pgjax.plot.grid(np.arange(6))
    with pytest.raises(ValueError, match=r"grid is \(2, 2\)"):
        pgjax.plot.grid(np.arange(6), ["S.", ".G"])


def test_learning_curves_average_their_seeds():
    runs = [pgjax.Run(None, None, np.array(values), None, 2) for values in ([0, 2], [2, 6])]
    ax = pgjax.plot.learning_curves({"both": runs, "one": runs[0]}, optimum=7)
    assert [list(line.get_ydata()) for line in ax.lines] == [[1, 4], [0, 2], [7, 7]]
    assert len(ax.collections) == 1
