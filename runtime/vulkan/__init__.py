"""Vulkan devices with cooperative matrices."""
