"""A compiled kernel."""

from pydantic import Field

from tiletune.kernels.record import Record


class Build(Record):
    """How a binary was made, and what the compiler said of it."""

    architecture: str
    compiler: str
    min_driver: int = Field(description="As the CUDA driver reports its version: 13000 is 13.0.")
    registers: int
    spill_bytes: int


class Binary(Record):
    code: bytes
    build: Build
    log: str
