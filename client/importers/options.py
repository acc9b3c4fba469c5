from typing import Any, Literal

from pydantic import Field

from tiletune.client.workload import MRange
from tiletune.kernels.problem import Problem, Size, SpelledDType
from tiletune.kernels.record import Form


class ImportOptions(Form):
    """How to read a file. A problem's field, where it is not None, fills in what the file leaves out."""

    m: MRange | None = None
    batch: Size | None = None
    dtype: SpelledDType | None = None
    b_dtype: SpelledDType | None = None
    out_dtype: SpelledDType | None = None
    trans_a: bool | None = None
    trans_b: bool | None = None
    shared_b: bool | None = None
    bias: bool | None = None
    activation: str | None = None
    scale: str | None = None
    alpha: bool | None = None
    beta: bool | None = None
    accumulate: str | None = None

    tf32: bool = Field(default=False, description="Turn f32 problems into tf32 ones.")
    tensor_parallel: Size = Field(default=1, description="Give one GPU's share of a model that is split over these.")
    fused: bool = Field(default=False, description="Join a model's q, k and v, and its gate and up, as servers do.")
    format: Literal["list", "aiter", "deepbench", "cutlass"] | None = Field(
        default=None, description="Whose convention a CSV follows, where its header does not say."
    )

    @property
    def problem_fields(self) -> dict[str, Any]:
        return {name: value for name, value in self if name in Problem.model_fields and value is not None}
