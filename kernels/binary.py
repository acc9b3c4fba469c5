"""A compiled kernel."""

from pydantic import Field

from tiletune.kernels.record import Record


class Build(Record):
    """How a binary was made, and what the compiler said of it."""

    architecture: str
    compiler: str
    min_driver: int = Field(description="1000 x major + 10 x minor, of CUDA, ROCm or Vulkan: 13000 is 13.0.")
    registers: int | None = Field(description="Per thread. Null on Vulkan, where the driver allocates them.")
    spill_bytes: int | None
    static_shared_bytes: int = Field(default=0, description="Shared memory that the binary itself declares.")


class Binary(Record):
    code: bytes
    build: Build
    log: str
