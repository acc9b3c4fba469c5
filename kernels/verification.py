"""What is stored of a kernel's verification."""

from typing import Literal

from pydantic import Field

from tiletune.kernels.problem import Problem
from tiletune.kernels.record import Record

Data = Literal["small integers", "random values", "cancelling sums"]


class Checked(Record):
    """One comparison with numpy that a kernel passed."""

    data: Data
    problem: Problem = Field(description="Smaller than the tuned one when it was emulated, or to try another M.")
    error: float = Field(ge=0, description="At the element that came nearest to its tolerance.")
    tolerance: float = Field(ge=0, description="Of that element. 0 where the result had to be exact.")
