"""A logical device and its one compute queue, on which commands run strictly in order."""

import weakref
from collections.abc import Callable
from typing import Any

from tiletune.runtime.device import DeviceFault, Replay
from tiletune.runtime.vulkan import discovery


class Queue:
    def __init__(self, physical: Any) -> None:
        vk = self._vk = discovery.binding()
        self.physical = physical
        families = vk.vkGetPhysicalDeviceQueueFamilyProperties(physical)
        family = next(index for index, each in enumerate(families) if each.queueFlags & vk.VK_QUEUE_COMPUTE_BIT)
        self._tick_us = vk.vkGetPhysicalDeviceProperties(physical).limits.timestampPeriod / 1000
        self._tick_count = 1 << families[family].timestampValidBits
        features = [
            getattr(vk, f"VkPhysicalDevice{kind}")(**dict.fromkeys(names, True))
            for kind, names in discovery.FEATURES.items()
        ]
        queues = [vk.VkDeviceQueueCreateInfo(queueFamilyIndex=family, pQueuePriorities=[1.0])]
        core = vk.VkPhysicalDeviceFeatures(**dict.fromkeys(discovery.CORE_FEATURES, True))
        information = vk.VkDeviceCreateInfo(
            pNext=discovery.chained(features),
            pQueueCreateInfos=queues,
            ppEnabledExtensionNames=[discovery.EXTENSION],
            pEnabledFeatures=core,
        )
        self.device = vk.vkCreateDevice(physical, information, None)
        self._queue = vk.vkGetDeviceQueue(self.device, family, 0)
        self._pool = vk.vkCreateCommandPool(self.device, vk.VkCommandPoolCreateInfo(queueFamilyIndex=family), None)
        timestamps = vk.VkQueryPoolCreateInfo(queryType=vk.VK_QUERY_TYPE_TIMESTAMP, queryCount=2)
        self._timestamps = vk.vkCreateQueryPool(self.device, timestamps, None)
        access = vk.VK_ACCESS_MEMORY_READ_BIT | vk.VK_ACCESS_MEMORY_WRITE_BIT
        self._barrier = vk.VkMemoryBarrier(srcAccessMask=access, dstAccessMask=access)
        self._open: Any = None
        self._retired: list[Callable[[], None]] = []

    def next(self) -> Any:
        """The command buffer for one more command, which will wait for all before it."""
        vk = self._vk
        if self._open is None:
            information = vk.VkCommandBufferAllocateInfo(commandPool=self._pool, commandBufferCount=1)
            (self._open,) = vk.vkAllocateCommandBuffers(self.device, information)
            vk.vkBeginCommandBuffer(self._open, vk.VkCommandBufferBeginInfo())
        self._wait_for_earlier(vk.VK_PIPELINE_STAGE_ALL_COMMANDS_BIT)
        return self._open

    def finish(self) -> None:
        """Runs the commands so far, and leaves what they wrote visible to the host."""
        if self._open is not None:
            self._wait_for_earlier(self._vk.VK_PIPELINE_STAGE_HOST_BIT)
            commands = self._close()
            self._run(commands)
            self._free(commands)
        while self._retired:
            self._retired.pop()()

    def retire(self, owner: object, destroy: Callable[[], None]) -> None:
        """Destroys a Vulkan object once its owner is gone and the commands that may use it have run."""
        weakref.finalize(owner, self._retired.append, destroy).atexit = False

    def record(self, launches: Callable[[], None]) -> Replay:
        vk, stage = self._vk, self._vk.VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT
        self.finish()
        try:
            vk.vkCmdResetQueryPool(self.next(), self._timestamps, 0, 2)
            vk.vkCmdWriteTimestamp(self.next(), stage, self._timestamps, 0)
            launches()
            vk.vkCmdWriteTimestamp(self.next(), stage, self._timestamps, 1)
        finally:
            commands = self._close()

        def replay() -> None:
            self.finish()
            self._run(commands)

        self.retire(replay, lambda: self._free(commands))
        return replay

    def last_replay_us(self) -> float:
        vk = self._vk
        ticks, flags = vk.ffi.new("uint64_t[2]"), vk.VK_QUERY_RESULT_64_BIT | vk.VK_QUERY_RESULT_WAIT_BIT
        vk.vkGetQueryPoolResults(self.device, self._timestamps, 0, 2, 16, vk.ffi.cast("void*", ticks), 8, flags)
        return float((ticks[1] - ticks[0]) % self._tick_count * self._tick_us)

    def _wait_for_earlier(self, stage: int) -> None:
        everything = self._vk.VK_PIPELINE_STAGE_ALL_COMMANDS_BIT
        self._vk.vkCmdPipelineBarrier(self._open, everything, stage, 0, 1, [self._barrier], 0, None, 0, None)

    def _close(self) -> Any:
        commands, self._open = self._open, None
        self._vk.vkEndCommandBuffer(commands)
        return commands

    def _run(self, commands: Any) -> None:
        vk = self._vk
        try:
            vk.vkQueueSubmit(self._queue, 1, [vk.VkSubmitInfo(pCommandBuffers=[commands])], vk.VK_NULL_HANDLE)
            vk.vkQueueWaitIdle(self._queue)
        except vk.VkError as error:
            raise DeviceFault(type(error).__name__) from None

    def _free(self, commands: Any) -> None:
        self._vk.vkFreeCommandBuffers(self.device, self._pool, 1, [commands])
