"""What a reader asks of whoever takes its values."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

# Names the file and position of the value with this index, to begin an error message.
Place = Callable[[int], str]


class Validator(Protocol):
    """Decides which values are accepted and how they are held. Readers know no number system."""

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of what `validate` gives. Zero must be all zero bytes."""

    def validate(self, values: NDArray[Any], place: Place) -> NDArray[Any]:
        """`values` as `dtype`. They are a flat array of Booleans, integers, floats or Python integers."""
