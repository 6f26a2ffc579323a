"""Array aliases for annotations, and the precision of their numbers."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]
# NumPy, SciPy sparse, or any array API library.
Array: TypeAlias = Any

EPS = float(np.finfo(float).eps)
