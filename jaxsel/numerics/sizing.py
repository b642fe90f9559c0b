"""The widest form of a program that fits an accelerator's memory, by the compiler's own count."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax

from jaxsel.numerics import devices
from jaxsel.numerics.devices import Width

# Widths count blocks of units in progress. The first is enough for the few points of one small
# fit, and small enough to compile anywhere. The last is some 30 million rows, which fill any card.
FIRST_WIDTH = 2**8
_WIDEST = 2**17


def _most_blocks(arrays: Any) -> int:
    """In any one data set among `arrays`."""

    def is_data(node: Any) -> bool:
        return hasattr(node, "n_blocks")

    nodes = filter(is_data, jax.tree.leaves(arrays, is_data))
    return max((node.weight.shape[-2] for node in nodes), default=1)


def shared_out(width: int, arrays: Any) -> Width:
    """A data set's blocks come first, so that a large one is never copied for each element."""
    blocks = min(width, _most_blocks(arrays))
    return Width(width // blocks, blocks)


def _power_of_two_below(number: float) -> int:
    return 2 ** max(int(number).bit_length() - 1, 0)


def widest_executable(lower: Callable[[int], Any]) -> Any:
    """`lower(width)` compiled at the largest width whose working arrays are within the budget."""
    budget = devices.memory_budget()
    executables: dict[str, Any] = {}

    @cache
    def at(width: int) -> Any:
        # A program with little to run side by side is the same at many widths.
        lowered = lower(width)
        if (text := lowered.as_text()) not in executables:
            executables[text] = lowered.compile()
        return executables[text]

    def used(width: int) -> int:
        return max(int(at(width).memory_analysis().temp_size_in_bytes), 1)

    def scaled(width: int) -> int:
        return min(_power_of_two_below(width * budget / used(width)), _WIDEST)

    tried = [FIRST_WIDTH, scaled(FIRST_WIDTH)]
    while used(tried[-1]) > budget and tried[-1] > 1:
        tried.append(scaled(tried[-1]))
    if used(tried[-1]) <= budget:
        return at(tried[-1])
    # What even the narrowest program needs, such as a copy of the data, cannot be helped.
    return at(max(width for width in tried if used(width) <= used(1) + budget))
