// cp.async and TMA. A copy claims its destination when it is issued, and delivers as late as its wait allows.
#pragma once
#include "barriers.h"

namespace emulator {

void copy_async(u32 to, u64 from, int bytes, int valid_bytes) {
  if (valid_bytes < 0 || valid_bytes > bytes) fail("cp.async is asked for %d of %d bytes", valid_bytes, bytes);
  if (from % bytes) fail("misaligned %d-byte cp.async from global memory", bytes);
  require_previous_grid();
  if (valid_bytes) global_bytes(from, valid_bytes, false);
  writable_shared(block(), to, bytes, "cp.async");
  ++chunk_at(block(), to).async_writers;
  self->copies.add({to, from, bytes, valid_bytes});
}

void copy_async_wait(int pending) {
  self->copies.wait(pending, [](const Copy& copy) {
    u8* to = writable_shared(block(), copy.to, copy.bytes, "cp.async");
    memset(to, 0, copy.bytes);
    if (copy.valid_bytes) memcpy(to, reinterpret_cast<u8*>(copy.from), copy.valid_bytes);
    --chunk_at(block(), copy.to).async_writers;
  });
}

// Visits each 16 bytes of a box: its shared address, its global address, and how many of them lie in the tensor.
// The box is packed line by line, and the swizzle acts on the absolute shared address.
template <class Visit>
void each_chunk(const Box& box, Visit visit) {
  const TensorMap& map = box.map;
  const long long line_bytes = map.box_columns * map.element_bytes, row_bytes = map.size[0] * map.element_bytes;
  const u32 shared_pitch = map.swizzle_bytes ? map.swizzle_bytes : line_bytes;
  for (long long line = 0; line < (long long)map.box_rows; ++line)
    for (long long byte = 0; byte < line_bytes; byte += 16) {
      const long long row = box.row + line, at = box.column * (long long)map.element_bytes + byte;
      const bool inside = u64(row) < map.size[1] && u64(box.batch) < map.size[2] && at >= 0;
      visit(swizzle(box.shared + line * shared_pitch + byte, map.swizzle_bytes),
            map.address + box.batch * map.batch_pitch + row * map.pitch + at,
            inside ? std::clamp(row_bytes - at, 0LL, 16LL) : 0);
    }
}

inline void check_column(const TensorMap& map, int column) {
  if (column * map.element_bytes % 16) fail("misaligned TMA: a box must start on a multiple of 16 bytes");
}

inline Box checked_box(const TensorMap& map, int column, int row, int batch, u32 shared) {
  require_previous_grid();
  shared_offset(block(), shared, 16, 128);
  check_column(map, column);
  return {map, column, row, batch, shared};
}

inline void issue_tma_load(Block& owner, const Box& box, u32 barrier) {
  const u32 phase = mbarrier_at(owner, barrier).phase;
  each_chunk(box, [&](u32 shared, u64, int) {
    writable_shared(owner, shared, 16, "a TMA load");
    if (chunk_at(owner, shared).async_writers++) fail("race: two TMA loads write the same shared memory");
  });
  machine->tma_loads.push_back({box, &owner, barrier, phase});
}

// Called only when no lane can run. Delivers one load that somebody is waiting for, if there is one.
inline bool finish_awaited_tma_load() {
  auto& loads = machine->tma_loads;
  const auto found = std::find_if(loads.begin(), loads.end(), [](const TmaLoad& load) {
    return load.block->mbarriers.at(load.barrier).waiters > 0;
  });
  if (found == loads.end()) return false;
  Block& owner = *found->block;
  MBarrier& barrier = mbarrier_at(owner, found->barrier);
  if (barrier.phase != found->phase) fail("race: an mbarrier's phase ended before all its TMA loads had arrived");
  each_chunk(found->box, [&](u32 shared, u64 global, int valid_bytes) {
    u8* to = writable_shared(owner, shared, 16, "a TMA load");
    memset(to, 0, 16);
    if (valid_bytes) memcpy(to, global_bytes(global, valid_bytes, false), valid_bytes);
    --chunk_at(owner, shared).async_writers;
    barrier.bytes -= 16;  // the barrier counts the whole box, in bounds or not
  });
  try_complete(barrier);
  loads.erase(found);
  return true;
}

void tma_store_wait(int pending) {
  self->stores.wait(pending, [](const Box& box) {
    each_chunk(box, [](u32 shared, u64 global, int valid_bytes) {
      const u8* from = readable_shared(block(), shared, 16, "a TMA store");
      if (valid_bytes) memcpy(global_bytes(global, valid_bytes, true), from, valid_bytes);
      end_async_read(shared);
    });
  });
}

}  // namespace emulator

void copy_async_commit() { emulator::self->copies.commit(); }
void tma_store_commit() { emulator::self->stores.commit(); }

void tma_prefetch(const TensorMap& map, int column, int, int) { emulator::check_column(map, column); }

void tma_load(u32 to, const TensorMap& map, int column, int row, int batch, u32 barrier, u64) {
  emulator::issue_tma_load(emulator::block(), emulator::checked_box(map, column, row, batch, to), barrier);
}

void tma_multicast(u32 to, const TensorMap& map, int column, int row, int batch, u32 barrier, u16 blocks, u64) {
  using namespace emulator;
  for (int rank = 0; rank < 16; ++rank)
    if (blocks >> rank & 1) issue_tma_load(cluster_block(rank), checked_box(map, column, row, batch, to), barrier);
}

void tma_store(const TensorMap& map, int column, int row, int batch, u32 from) {
  using namespace emulator;
  const Box box = checked_box(map, column, row, batch, from);
  each_chunk(box, [](u32 shared, u64, int) { begin_async_read(shared, "a TMA store"); });
  self->stores.add(box);
}
