import numpy as np
import pytest

from edge_sdk import Observation, harmonics, mtf, mtf_image, vi_image
from edge_sdk.features.encoders.images import image_of
from edge_sdk.features.encoders.landmarks import Kernel, similarity
from edge_sdk.features.encoders.quantities import QuantityMap, quantity_spec
from tests.home_bench import FRIDGE, KETTLE, LAPTOP


def test_mtf_on_a_case_worked_out_on_paper():
    # Bins 0 1 0 1 1 0: from 0 always to 1; from 1 to 0 twice and to 1 once.
    field = mtf([1, 7, 2, 8, 9, 3], size=6, bins=2)
    np.testing.assert_allclose(field[:2], [[0, 1, 0, 1, 1, 0], [2 / 3, 1 / 3, 2 / 3, 1 / 3, 1 / 3, 2 / 3]])


@pytest.mark.slow
def test_mtf_equals_pyts():
    from pyts.image import MarkovTransitionField

    for points in (224, 448, 2500):
        series = np.sin(np.arange(points) / 17) + np.random.default_rng(points).normal(0, 0.2, points)
        np.testing.assert_allclose(mtf(series), MarkovTransitionField(224, 10).transform(series[None])[0], atol=1e-12)


@pytest.mark.user_fault("constant or tied input breaks the MTF")
def test_an_idle_circuit_and_a_coarse_adc_give_fields():
    assert (mtf(np.zeros(224)) == 1).all()
    coarse = mtf(np.rint(1.4 * np.sin(np.arange(224) / 9)))
    assert np.isfinite(coarse).all() and coarse.min() >= 0 and 0.8 < coarse.max() <= 1
    idle = Observation(KETTLE.seen().voltage, np.zeros((5, 64)), 50)
    assert all(np.isfinite(image(idle)).all() for image in (mtf_image, vi_image))


def test_a_resistors_trajectory_is_the_diagonal_whatever_its_size():
    hue, saturation, value = image = vi_image(KETTLE.seen())
    rows, columns = np.nonzero(value)
    assert np.abs(rows + columns - 31).max() <= 1 and saturation.max() == pytest.approx(1)
    np.testing.assert_allclose(vi_image(KETTLE.seen(0.25))[1:], image[1:], atol=1e-6)
    assert vi_image(FRIDGE.seen())[1].max() == pytest.approx(0.5 + np.cos(0.8) / 2, abs=1e-3) and hue.max() <= 1


def test_harmonics_of_a_known_current():
    found = harmonics(LAPTOP.seen())
    assert (found["p_w"], found["q_var"]) == pytest.approx((60, 60 * np.tan(-0.2)))
    assert (found["h3_a"] / found["h1_a"], found["thd"]) == pytest.approx((0.9, 0.9))


def test_kernel_features_are_bounded_and_near_for_near_appliances():
    kettle, larger, laptop = QuantityMap(quantity_spec("kernel", []))([KETTLE.seen(), KETTLE.seen(1.1), LAPTOP.seen()])
    assert max(map(np.linalg.norm, (kettle, larger, laptop))) <= 1 and kettle @ larger > 3 * kettle @ laptop


def test_a_smaller_mtf_image_is_the_mean_of_the_full_ones_pixels():
    rng = np.random.default_rng(0)
    seen = Observation(rng.normal(size=(2, 112)), rng.normal(size=(2, 112)), 50.0)
    full = mtf_image(seen)
    assert np.corrcoef(full[1].ravel(), mtf(seen.current.ravel()).ravel())[0, 1] > 0.99  # Viridis gains green evenly.
    assert np.array_equal(image_of(seen, "mtf", 224), full)
    assert np.allclose(image_of(seen, "mtf", 56), full.reshape(3, 56, 4, 56, 4).mean(axis=(2, 4)), atol=1e-6)


@pytest.mark.parametrize("count", [2, 77, 512])
def test_a_kernel_built_in_strips_is_whitened_by_the_whole_cholesky_factor(count):
    landmarks = np.random.default_rng(0).normal(size=(count, 8))
    factor = np.linalg.cholesky(similarity(landmarks, landmarks, 0.3) + 1e-6 * np.eye(count))
    whitened = np.linalg.solve(factor, similarity(landmarks, landmarks, 0.3)).T
    assert np.abs(Kernel(landmarks, 0.3)(landmarks) - whitened).max() < 1e-9
