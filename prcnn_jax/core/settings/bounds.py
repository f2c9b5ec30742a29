"""The range of a numeric setting, given as `Annotated[int, Within(1, 10)]`."""

import math
from dataclasses import dataclass
from typing import Annotated


@dataclass(frozen=True)
class Within:
    least: float
    most: float = math.inf


Share = Annotated[float, Within(0, 1)]
Positive = Annotated[float, Within(1e-12, 1e12)]
NonNegative = Annotated[float, Within(0, 1e12)]
Count = Annotated[int, Within(1, 10**9)]
CountOrZero = Annotated[int, Within(0, 10**9)]
Pixels = Annotated[int, Within(28, 2048)]
