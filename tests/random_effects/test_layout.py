"""Groups of any sizes in lanes and layers."""

import numpy as np
import pytest

from jaxsel.numerics.quadrature.groups import LANES, into_layers, lay_out, out_of_layers


@pytest.mark.parametrize("seed", range(30))
def test_every_row_has_a_slot_in_its_group_and_padding_is_bounded(seed):
    rng = np.random.default_rng(seed)
    sizes = np.ceil(rng.lognormal(rng.uniform(-1, 3), rng.uniform(0, 2), rng.integers(1, 400)))
    codes = rng.permutation(np.repeat(np.arange(len(sizes)), sizes.astype(int)))
    layout, source = lay_out(codes)
    slots, numbers = layout.slot[: len(codes)], np.arange(len(codes))
    assert (out_of_layers(into_layers(layout, source, numbers), slots) == numbers).all()
    blocks = np.searchsorted(layout.edges, np.arange(len(source)), "right") - 1
    assert (codes[source] == layout.group[blocks]).all()
    assert (layout.group.ravel()[layout.lane[: len(sizes)]] == np.arange(len(sizes))).all()
    assert layout.leads.sum() == len(sizes)
    assert source.size <= 1.4 * len(codes) + 4 * LANES * layout.n_blocks
