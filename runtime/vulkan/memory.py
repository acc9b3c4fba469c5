"""Buffers, and the way back from a device address to the buffer that holds it."""

import weakref
from typing import Any

from tiletune.runtime.device import ALIGNMENT_BYTES, Buffer, DeviceFault
from tiletune.runtime.vulkan import discovery
from tiletune.runtime.vulkan.queue import Queue

# From vulkan_core.h: the package lacks the flags that were promoted to the core.
_USAGE_DEVICE_ADDRESS, _ALLOCATE_DEVICE_ADDRESS = 0x20000, 0x2


class Allocation:
    def __init__(self, queue: Queue, size_bytes: int, on_host: bool = False) -> None:
        vk, device = discovery.binding(), queue.device
        self._device, self.size_bytes = device, size_bytes
        usage = vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
        usage |= vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | _USAGE_DEVICE_ADDRESS
        buffer = self.buffer = vk.vkCreateBuffer(device, vk.VkBufferCreateInfo(size=size_bytes, usage=usage), None)
        queue.retire(self, lambda: vk.vkDestroyBuffer(device, buffer, None))

        needs, kinds = (
            vk.vkGetBufferMemoryRequirements(device, buffer),
            vk.vkGetPhysicalDeviceMemoryProperties(queue.physical),
        )
        host = vk.VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | vk.VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
        wanted = host if on_host else vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT
        flags = {
            i: kinds.memoryTypes[i].propertyFlags for i in range(kinds.memoryTypeCount) if needs.memoryTypeBits >> i & 1
        }
        suitable = [index for index, each in flags.items() if each & wanted == wanted]
        # The host reads uncached memory very slowly.
        kind = max(suitable, key=lambda index: on_host and flags[index] & vk.VK_MEMORY_PROPERTY_HOST_CACHED_BIT)
        addressable = vk.VkMemoryAllocateFlagsInfo(flags=_ALLOCATE_DEVICE_ADDRESS)
        information = vk.VkMemoryAllocateInfo(pNext=addressable, allocationSize=needs.size, memoryTypeIndex=kind)
        try:
            memory = self._memory = vk.vkAllocateMemory(device, information, None)
        except vk.VkError as error:
            raise DeviceFault(f"cannot allocate {size_bytes} bytes: {type(error).__name__}") from None
        queue.retire(self, lambda: vk.vkFreeMemory(device, memory, None))
        vk.vkBindBufferMemory(device, buffer, memory, 0)
        # The package's own wrapper drops this function's result.
        question = vk.VkBufferDeviceAddressInfo(buffer=buffer)
        self.address: int = vk.lib.vkGetBufferDeviceAddress(device, vk.ffi.addressof(question))

    def mapped(self) -> Any:
        return discovery.binding().vkMapMemory(self._device, self._memory, 0, self.size_bytes, 0)


class Memory:
    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._allocations: weakref.WeakSet[Allocation] = weakref.WeakSet()

    def allocate(self, size_bytes: int) -> Buffer:
        allocation = Allocation(self._queue, size_bytes + ALIGNMENT_BYTES)
        self._allocations.add(allocation)
        return Buffer(allocation.address + -allocation.address % ALIGNMENT_BYTES, size_bytes, owner=allocation)

    def find(self, address: int) -> tuple[Any, int]:
        """The buffer, and the offset in it."""
        for allocation in self._allocations:
            if 0 <= address - allocation.address < allocation.size_bytes:
                return allocation.buffer, address - allocation.address
        raise DeviceFault(f"no buffer holds the address {address:#x}")
