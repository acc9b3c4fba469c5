// Checked access to global and shared memory, and the ordinary loads and stores.
#pragma once
#include "machine.h"

namespace emulator {

inline void require_previous_grid() {
  if (!self->may_touch_global) fail("global memory is touched before griddepcontrol.wait");
}

inline u8* global_bytes(u64 address, u64 bytes, bool write) {
  for (int i = 0; i < machine->launch.region_count; ++i) {
    const Region& region = machine->launch.regions[i];
    if (address < region.address || (write && !region.writable)) continue;
    u64 offset = address - region.address;
    if (offset >= region.batch_pitch && region.batch_pitch)
      offset -= std::min(offset / region.batch_pitch, region.batch - 1) * region.batch_pitch;
    if (offset < region.rows * region.pitch && offset % region.pitch + bytes <= region.row_bytes)
      return reinterpret_cast<u8*>(address);
  }
  fail("out-of-bounds %s of %llu bytes of global memory", write ? "write" : "read", bytes);
}

inline u8* aligned_global_bytes(u64 address, int bytes, bool write) {
  require_previous_grid();
  if (address % bytes) fail("misaligned %d-byte access to global memory", bytes);
  return global_bytes(address, bytes, write);
}

inline u32 shared_offset(Block& owner, u32 address, u32 bytes, u32 alignment) {
  if (address % alignment) fail("misaligned access to shared memory: %u is not a multiple of %u", address, alignment);
  if (address < SHARED_BASE || u64(address - SHARED_BASE) + bytes > owner.shared.size())
    fail("out-of-bounds access to shared memory at offset %d", int(address - SHARED_BASE));
  return address - SHARED_BASE;
}

// Each of these takes at most one chunk.
inline u8* readable_shared(Block& owner, u32 address, u32 bytes, const char* reader) {
  const u32 offset = shared_offset(owner, address, bytes, bytes);
  if (owner.chunks[offset / 16].async_writers)
    fail("race: %s reads shared memory that an asynchronous copy has not finished writing", reader);
  return &owner.shared[offset];
}

inline u8* writable_shared(Block& owner, u32 address, u32 bytes, const char* writer) {
  const u32 offset = shared_offset(owner, address, bytes, bytes);
  if (owner.chunks[offset / 16].async_readers)
    fail("race: %s overwrites shared memory that wgmma or a TMA store may still be reading", writer);
  return &owner.shared[offset];
}

inline Chunk& chunk_at(Block& owner, u32 address) { return owner.chunks[(address - SHARED_BASE) / 16]; }

// An ordinary store, which `author` must fence before TMA or wgmma may read it.
inline u8* stored_shared(Lane& author, u32 address, u32 bytes, const char* writer) {
  u8* to = writable_shared(block(), address, bytes, writer);
  Chunk& chunk = chunk_at(block(), address);
  if (chunk.async_writers) fail("race: %s overwrites shared memory that an asynchronous copy is writing", writer);
  if (!chunk.unfenced) author.unfenced.push_back(address);
  chunk.unfenced = true;
  return to;
}

// Until `end_async_read`, any write to the chunk is a race.
inline const u8* begin_async_read(u32 address, const char* reader) {
  const u8* from = readable_shared(block(), address, 16, reader);
  Chunk& chunk = chunk_at(block(), address);
  if (chunk.unfenced) fail("%s reads shared memory that was stored without a fence.proxy.async", reader);
  ++chunk.async_readers;
  return from;
}

inline void end_async_read(u32 address) { --chunk_at(block(), address).async_readers; }

// The swizzle of TMA and wgmma: address bits 7 and up choose the 16-byte chunk within a line.
inline u32 swizzle(u32 address, u32 line_bytes) {
  return line_bytes ? address ^ (address >> 7 & (line_bytes / 16 - 1)) << 4 : address;
}

void load_global(void* to, u64 from, int bytes) { memcpy(to, aligned_global_bytes(from, bytes, false), bytes); }
void store_global(u64 to, const void* from, int bytes) { memcpy(aligned_global_bytes(to, bytes, true), from, bytes); }
void load_shared(void* to, u32 from, int bytes) { memcpy(to, readable_shared(block(), from, bytes, "a load"), bytes); }
void store_shared(u32 to, const void* from, int bytes) { memcpy(stored_shared(*self, to, bytes, "a store"), from, bytes); }

}  // namespace emulator

u32 shared_base() { return emulator::SHARED_BASE; }

u32 count_arrival(u64 counter, u32 last) {
  u32& value = *reinterpret_cast<u32*>(emulator::aligned_global_bytes(counter, 4, true));
  const u32 old = value;
  value = old >= last ? 0 : old + 1;
  return old;
}

u32 clear_count_if(u64 counter, u32 expected) {
  u32& value = *reinterpret_cast<u32*>(emulator::aligned_global_bytes(counter, 4, true));
  const u32 old = value;
  if (old == expected) value = 0;
  return old;
}

void fence_async_proxy() {
  using namespace emulator;
  for (u32 address : self->unfenced) chunk_at(block(), address).unfenced = false;
  self->unfenced.clear();
}

void wait_for_previous_grid() { emulator::self->may_touch_global = true; }
