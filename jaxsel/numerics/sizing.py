"""The widest form of a program that fits an accelerator's memory, by the compiler's own count."""

from collections.abc import Callable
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
    budget, executables = devices.memory_budget(), {}

    def measured(width: int) -> tuple[Any, int]:
        lowered = lower(width)
        if (text := lowered.as_text()) not in executables:
            executables[text] = lowered.compile()
        return executables[text], executables[text].memory_analysis().temp_size_in_bytes

    executable, used = measured(FIRST_WIDTH)
    width, last_used = FIRST_WIDTH, None
    if used <= budget:
        width = min(_power_of_two_below(width * budget / max(used, 1)), _WIDEST)
        executable, used = measured(width)
    # What a narrower program would need as well, such as a copy of the data, cannot be helped.
    while used > budget and width > 1 and used != last_used:
        width, last_used = _power_of_two_below(width * budget / used), used
        executable, used = measured(width)
    return executable
