import ctypes

from tests.tools import PREFIX

# The Vulkan validation layers need a newer C++ library than the system's, and the first to be loaded is the one used.
for library in PREFIX.glob("lib/libstdc++.so.6"):
    ctypes.CDLL(str(library))
