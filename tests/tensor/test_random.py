import math

import numpy as np
import pytest

from tinsmith import Tensor, jit

SHAPE = (64, 32, 5, 5)
COUNT, FAN_IN, FAN_OUT = math.prod(SHAPE), 32 * 25, 64 * 25


@pytest.fixture(autouse=True)
def seeded():
    Tensor.manual_seed(0)


@pytest.mark.parametrize(
    ("draw", "low", "high"),
    [
        (lambda: Tensor.rand(*SHAPE), 0, 1),
        (lambda: Tensor.uniform(SHAPE, low=2, high=5), 2, 5),
        (lambda: Tensor.scaled_uniform(*SHAPE), -(COUNT**-0.5), COUNT**-0.5),
        (lambda: Tensor.kaiming_uniform(*SHAPE), -((6 / FAN_IN) ** 0.5), (6 / FAN_IN) ** 0.5),
        (lambda: Tensor.glorot_uniform(*SHAPE), -((6 / (FAN_IN + FAN_OUT)) ** 0.5), (6 / (FAN_IN + FAN_OUT)) ** 0.5),
    ],
)
def test_uniform_initialisers(draw, low, high):
    units = (np.sort(draw().numpy(), axis=None) - low) / (high - low)
    assert -1e-6 <= units[0] <= units[-1] <= 1 + 1e-6
    assert np.abs(units - np.linspace(0, 1, COUNT)).max() < 1.95 / math.sqrt(COUNT)  # Kolmogorov-Smirnov at 0.1%.


@pytest.mark.parametrize(
    ("draw", "mean", "std"),
    [
        (lambda: Tensor.randn(*SHAPE), 0, 1),
        (lambda: Tensor.normal(*SHAPE, mean=3, std=0.5), 3, 0.5),
        (lambda: Tensor.kaiming_normal(*SHAPE), 0, (2 / FAN_IN) ** 0.5),
    ],
)
def test_normal_initialisers(draw, mean, std):
    quantiles = [0.5 + 0.5 * math.erf(z / math.sqrt(2)) for z in (np.sort(draw().numpy(), axis=None) - mean) / std]
    assert np.abs(quantiles - np.linspace(0, 1, COUNT)).max() < 1.95 / math.sqrt(COUNT)


def test_randint_covers_its_range_evenly():
    values, counts = np.unique(Tensor.randint(7000, low=-3, high=4).numpy(), return_counts=True)
    assert values.tolist() == list(range(-3, 4))
    assert np.abs(counts - 1000).max() < 120


def test_neighbours_draws_and_seeds_are_uncorrelated():
    draws = []
    for seed in 0, 1, 2**32:
        Tensor.manual_seed(seed)
        draws += [Tensor.rand(COUNT).numpy(), Tensor.rand(COUNT).numpy()]
    correlations = np.corrcoef([*draws, np.roll(draws[0], 1), np.roll(draws[0], 256)])
    assert np.abs(correlations - np.eye(8)).max() < 4 / math.sqrt(COUNT)


def test_a_draw_is_fixed_when_it_is_made_not_when_it_is_read():
    first, second = Tensor.rand(4), Tensor.rand(4)
    Tensor.manual_seed(0)
    assert [second.tolist(), first.tolist()][::-1] == [Tensor.rand(4).tolist(), Tensor.rand(4).tolist()]


def test_dropout_scales_what_it_keeps_and_only_in_training():
    x = Tensor.ones(COUNT, requires_grad=True)
    assert x.dropout(0.25) is x
    with Tensor.train():
        y = x.dropout(0.25)
        assert not x.dropout(1).numpy().any()
    y.sum().backward()
    assert np.unique(y).tolist() == pytest.approx([0, 4 / 3])
    assert (y == 0).mean().item() == pytest.approx(0.25, abs=0.01)
    np.testing.assert_array_equal(x.grad, y)


@Tensor.train()
def test_jit_draws_what_plain_code_draws():
    def noisy(x):
        return x.dropout(0.5) + Tensor.randint(5, 37, high=1000) + Tensor.randn(37)

    def run(function):
        Tensor.manual_seed(3)
        x = Tensor.full((5, 37), 0.25)
        return np.array([function(x).numpy() + Tensor.rand(1).numpy() for _ in range(3)])

    compiled, plain = jit(noisy), run(noisy)
    assert (plain[0] != plain[1]).all()
    np.testing.assert_allclose(run(compiled), plain, atol=1e-3)
    np.testing.assert_allclose(run(compiled), plain, atol=1e-3)  # The compiled function sees the new seed.
