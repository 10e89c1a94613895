"""A long backlog as a batch: its parts run side by side, each as a stream of its own.

The network hears only a bounded past. A lane that starts that much early has, by then, exactly the state that one
stream would have had. Several steps of one stream at a time would round differently, and int8 magnifies that.
"""

import math
from typing import NamedTuple

_STEP_COST_IN_LANES = 2.5  # what a step costs however few lanes share it


class Lanes(NamedTuple):
    starts: list[int]
    length: int

    @classmethod
    def plan(cls, steps: int, reach: int | None, most: int) -> "Lanes":
        """More lanes share each step's fixed cost, and repeat more audio. This is the cheapest number."""
        if reach is None or steps < 2 * reach:
            return cls([0], steps)
        count = min(most, round(math.sqrt(_STEP_COST_IN_LANES * (steps / reach - 1))))
        length = math.ceil((steps + (count - 1) * reach) / count)
        return cls([min(lane * (length - reach), steps - length) for lane in range(count)], length)
