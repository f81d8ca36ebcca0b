"""The types of a description's values."""

from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer

LOWEST_KEV, HIGHEST_KEV = 10.0, 3000.0

# Light is traced in float32, which resolves 0.1 micrometre at one metre.
Length = Annotated[float, Field(ge=0.001, le=2000)]
Extent = Annotated[float, Field(ge=0, le=10_000)]
Coordinate = Annotated[float, Field(ge=-100_000, le=100_000)]
Vector = tuple[Coordinate, Coordinate, Coordinate]
Fraction = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=1, le=1024)]
Energy = Annotated[float, Field(ge=LOWEST_KEV, le=HIGHEST_KEV)]
Positive = Annotated[float, Field(gt=0)]
NotNegative = Annotated[float, Field(ge=0)]
Nanoseconds = Annotated[float, Field(ge=0.01, le=100_000)]

Value = TypeVar("Value")
# One value, or one for each of the description's wavelengths.
ByBand = Annotated[
    list[Value],
    BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value]),
    Field(min_length=1),
    PlainSerializer(lambda values: values[0] if len(values) == 1 else values, return_type=Any),
]


def in_band(values: list[float], band: int) -> float:
    return values[band % len(values)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)
