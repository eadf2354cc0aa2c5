"""Products in whole numbers lose no weight, never overflow, and round their inputs less than bfloat16 does."""

import numpy as np
import pytest
import torch

from cascade.backends.cpu import isa
from cascade.backends.cpu.whole import MOST_INPUTS
from cascade.errors import CascadeError
from tests.support.layer import backend, layer_logits

pytestmark = pytest.mark.skipif(not isa.host(), reason="needs a CPU with vectors")


def multiply(weight, x, dtype="bfloat16"):
    return torch.from_numpy(np.stack([row.all() for row in layer_logits(weight, x, dtype)]))


def unpacked(keeper, weight):
    packed, panel = keeper.matrix([weight]), keeper.kernels.weights.isa.panel
    numbers = packed.data.view(np.int16).reshape(-1, packed.steps, panel, 2).transpose(0, 2, 1, 3)
    values = numbers.reshape(-1, 2 * packed.steps)[: len(weight), : weight.shape[1]] * packed.units[:, None]
    if packed.strays is not None:
        outputs = np.repeat(np.arange(len(weight)), np.diff(packed.stray_starts))
        np.add.at(values, (outputs, packed.strays & 0xFFFF), (packed.strays & -0x10000).view(np.float32))
    return torch.from_numpy(values), packed


@pytest.mark.parametrize("seed", range(8))
def test_every_weight_is_kept_to_the_bit(seed):
    torch.manual_seed(seed)
    shape = torch.randint(1, 400, (2,)).tolist()
    weight = (torch.randn(shape) * (seed * torch.randn(shape)).exp() * (torch.rand(shape) > 0.1)).bfloat16()
    assert torch.equal(unpacked(backend(), weight)[0], weight.float())


def test_so_is_every_finite_bfloat16_whatever_its_neighbours():
    every = torch.arange(-(2**15), 2**15).to(torch.int16).view(torch.bfloat16).nan_to_num(0, 0, 0)
    for weight in every, every[torch.randperm(len(every), generator=torch.Generator().manual_seed(0))]:
        assert torch.equal(unpacked(backend(), weight.view(256, -1))[0], weight.view(256, -1).float())


def test_strays_are_few_even_beside_an_outlier():
    torch.manual_seed(0)
    weight = torch.randn(64, 2048)
    weight[:, 7] *= 300
    assert len(unpacked(backend(), weight.bfloat16())[1].strays) < 0.015 * weight.numel()


@pytest.mark.parametrize(("outputs", "inputs"), [(70, 129), (33, 2048), (20, 8191)])
def test_a_product_is_closer_than_with_bfloat16_inputs(outputs, inputs):
    torch.manual_seed(inputs)
    weight, x = torch.randn(outputs, inputs), torch.randn(19, inputs)
    weight[::3, 5], x[:, 100] = 200, 50  # strays that matter, and an outlier among the inputs
    weight = weight.bfloat16()
    exact = x.double() @ weight.double().T
    assert (multiply(weight, x) - exact).norm() < 0.5 * (x.bfloat16().double() @ weight.double().T - exact).norm()


def test_a_row_has_the_same_bits_beside_any_number_of_others():
    torch.manual_seed(0)
    weight, x = torch.randn(130, 4100).bfloat16(), torch.randn(35, 4100)
    together = multiply(weight, x)
    for rows in 1, 2, 4, 5, 8, 9, 16, 17, 20, 21, 25:
        assert torch.equal(multiply(weight, x[-rows:]), together[-rows:])


@pytest.mark.parametrize("dtype", ["bfloat16", "int8"])
def test_sums_do_not_overflow_when_inputs_line_up_with_the_heaviest_weights(dtype):
    weight = torch.zeros(40, 1024)
    for row, level in zip(weight, torch.linspace(0, 1, 40), strict=True):
        row[:], row[:128] = level / 4, 255 / 256
    weight = weight.bfloat16()
    np.testing.assert_allclose(multiply(weight, weight.float(), dtype), weight.float() @ weight.float().T, rtol=0.02)


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_what_is_not_finite_shows_in_its_own_row_or_output_alone(poison):
    weight, x = torch.ones(8, 200), torch.ones(3, 200)
    weight[2, 150] = x[1, 3] = poison
    expected = torch.ones(3, 8, dtype=torch.bool)
    expected[1] = expected[:, 2] = False
    assert torch.equal(multiply(weight, x).isfinite(), expected)


def test_a_layer_with_too_many_inputs_is_refused():
    weight = torch.ones(1, MOST_INPUTS)
    weight[0, -1] = 1000
    assert multiply(weight, torch.ones(1, MOST_INPUTS)).item() == pytest.approx(MOST_INPUTS + 999, rel=1e-3)
    with pytest.raises(CascadeError, match="65536 inputs"):
        backend().matrix([torch.ones(1, MOST_INPUTS + 1)])
