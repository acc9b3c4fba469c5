"""One Vulkan device: memory reached by address, pipelines launched by their plan, and timestamps."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tiletune.kernels.formula import cdiv
from tiletune.kernels.plan import Call, LaunchPlan, Program, Workspace
from tiletune.kernels.problem import Problem
from tiletune.kernels.targets import MIB
from tiletune.runtime.arguments import bind
from tiletune.runtime.device import Buffer, Bytes, Launcher, Replay
from tiletune.runtime.vulkan import discovery
from tiletune.runtime.vulkan.memory import Allocation, Memory
from tiletune.runtime.vulkan.queue import Queue

_STAGING_BYTES = 16 * MIB
_REQUIRE_FULL_SUBGROUPS = 0x2  # from vulkan_core.h
_PUSH_CONSTANT_BYTES, _MAX_GRID_SIDE = 128, 65535  # what every device allows


class VulkanDevice:
    """For one thread at a time."""

    def __init__(self, ordinal: int) -> None:
        found = discovery.describe(ordinal)
        self.target, self.driver = found.target, found.driver
        vk = self._vk = discovery.binding()
        self._queue = Queue(discovery.physical_devices()[ordinal])
        self._device, self._memory = self._queue.device, Memory(self._queue)
        self._staging = Allocation(self._queue, _STAGING_BYTES, on_host=True)
        self._staged: Bytes = np.frombuffer(self._staging.mapped(), np.uint8)
        constants = vk.VkPushConstantRange(vk.VK_SHADER_STAGE_COMPUTE_BIT, 0, _PUSH_CONSTANT_BYTES)
        self._layout = vk.vkCreatePipelineLayout(
            self._device, vk.VkPipelineLayoutCreateInfo(pPushConstantRanges=[constants]), None
        )
        self._pipelines: dict[bytes, Any] = {}

    def allocate(self, size_bytes: int) -> Buffer:
        return self._memory.allocate(size_bytes)

    def fill(self, address: int, size_bytes: int, byte: int) -> None:
        """The command fills whole words, so the bytes at either end are written."""
        head = min(-address % 4, size_bytes)
        body = (size_bytes - head) // 4 * 4
        if body:
            self._vk.vkCmdFillBuffer(self._queue.next(), *self._memory.find(address + head), body, byte * 0x01010101)
        for start, count in (address, head), (address + head + body, size_bytes - head - body):
            self.write(start, np.full(count, byte, np.uint8))

    def copy(self, to: int, source: int, size_bytes: int) -> None:
        self._copy(self._memory.find(to), self._memory.find(source), size_bytes)

    def write(self, address: int, data: Bytes) -> None:
        data = data.reshape(-1)
        for start in range(0, data.size, _STAGING_BYTES):
            piece = data[start : start + _STAGING_BYTES]
            self._staged[: piece.size] = piece
            self._copy(self._memory.find(address + start), (self._staging.buffer, 0), piece.size)
            self._queue.finish()

    def read(self, address: int, size_bytes: int) -> Bytes:
        data = np.empty(size_bytes, np.uint8)
        for start in range(0, size_bytes, _STAGING_BYTES):
            piece = data[start : start + _STAGING_BYTES]
            self._copy((self._staging.buffer, 0), self._memory.find(address + start), piece.size)
            self._queue.finish()
            piece[:] = self._staged[: piece.size]
        return data

    def load(self, program: Program) -> "VulkanKernel":
        if program.binary not in self._pipelines:
            self._pipelines[program.binary] = self._create_pipeline(program)
        return VulkanKernel(program.plan, functools.partial(self._dispatch, self._pipelines[program.binary]))

    def vendor_kernels(self, problem: Problem) -> Sequence[Launcher]:
        return []

    def record(self, launches: Callable[[], None]) -> Replay:
        return self._queue.record(launches)

    def time_us(self, replays: Sequence[Replay], before_each: Replay) -> list[float]:
        times_us = []
        for replay in replays:
            before_each()
            replay()
            times_us.append(self._queue.last_replay_us())
        return times_us

    def _copy(self, to: tuple[Any, int], source: tuple[Any, int], size_bytes: int) -> None:
        region = self._vk.VkBufferCopy(source[1], to[1], size_bytes)
        self._vk.vkCmdCopyBuffer(self._queue.next(), source[0], to[0], 1, [region])

    def _create_pipeline(self, program: Program) -> Any:
        vk, code = self._vk, program.binary
        module = vk.vkCreateShaderModule(
            self._device, vk.VkShaderModuleCreateInfo(codeSize=len(code), pCode=code), None
        )
        lanes = vk.VkPipelineShaderStageRequiredSubgroupSizeCreateInfo(requiredSubgroupSize=program.plan.lanes)
        stage = vk.VkPipelineShaderStageCreateInfo(
            pNext=lanes,
            flags=_REQUIRE_FULL_SUBGROUPS,
            stage=vk.VK_SHADER_STAGE_COMPUTE_BIT,
            module=module,
            pName=program.plan.entry,
        )
        information = vk.VkComputePipelineCreateInfo(stage=stage, layout=self._layout)
        (pipeline,) = vk.vkCreateComputePipelines(self._device, vk.VK_NULL_HANDLE, 1, [information], None)
        vk.vkDestroyShaderModule(self._device, module, None)
        return pipeline

    def _dispatch(self, pipeline: Any, constants: bytes, blocks: int) -> None:
        vk, commands, rows = self._vk, self._queue.next(), cdiv(blocks, _MAX_GRID_SIDE)
        vk.vkCmdBindPipeline(commands, vk.VK_PIPELINE_BIND_POINT_COMPUTE, pipeline)
        stage = vk.VK_SHADER_STAGE_COMPUTE_BIT
        vk.vkCmdPushConstants(commands, self._layout, stage, 0, len(constants), vk.ffi.from_buffer(constants))
        vk.vkCmdDispatch(commands, cdiv(blocks, rows), rows, 1)


class VulkanKernel:
    def __init__(self, plan: LaunchPlan, dispatch: Callable[[bytes, int], None]) -> None:
        self._plan, self._dispatch = plan, dispatch

    def workspace_bytes(self, call: Call) -> tuple[int, int]:
        return self._plan.workspace_bytes(call)

    def launch(self, call: Call, workspace: Workspace) -> None:
        (arguments,) = bind(self._plan, call, workspace)
        self._dispatch(bytes(arguments.packed), arguments.blocks)
