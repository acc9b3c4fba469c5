// Synchronisation: within a warp, a block and a cluster, and mbarriers.
#pragma once
#include "memory.h"

namespace emulator {

inline MBarrier& mbarrier_at(Block& owner, u32 address) {
  if (!owner.running) fail("a block that has exited is signalled through its mbarrier");
  const auto found = owner.mbarriers.find(address);
  if (found == owner.mbarriers.end()) fail("an mbarrier is used before it is initialised");
  return found->second;
}

// A phase ends when all its arrivals and all its bytes are in.
inline bool try_complete(MBarrier& barrier) {
  if (barrier.pending || barrier.bytes) return false;
  barrier.pending = barrier.arrivals, barrier.parity = ++barrier.phase % 2;
  return true;
}

inline void arrive_on(MBarrier& barrier) {
  if (--barrier.pending < 0) fail("an mbarrier gets more arrivals than it was initialised for");
  if (!try_complete(barrier)) return;
  // Whoever was waiting goes first, so that a stage released too early is overwritten before its reader moves on.
  machine->preempt = true;
  yield();
}

inline Block& cluster_block(int rank) {
  if (rank < 0 || rank >= machine->launch.cluster) fail("block %d is outside the cluster", rank);
  return machine->blocks[rank];
}

inline Barrier& named_barrier(int id, int threads) {
  if (id < 0 || id > 15 || threads % warp_size()) fail("there is no barrier %d of %d threads", id, threads);
  return block().barriers[id];
}

void set_registers(int count) {
  collective("setmaxnreg", [&] {
    if (machine->launch.threads % 128) fail("setmaxnreg needs whole warpgroups");
    warp().registers = count;
    int total = 0;
    for (Warp& each : block().warps) total += each.registers * warp_size();
    if (total > 65536) fail("setmaxnreg asks for more than the SM's 65536 registers");
  });
}

}  // namespace emulator

void sync_warp() { emulator::collective("__syncwarp", [] {}); }

int from_lane_zero(int value) {
  int result;
  struct Operands { int value, *result; };
  emulator::collective("shfl", Operands{value, &result}, [](auto of) {
    for (int l = 0; l < emulator::warp_size(); ++l) *of(l).result = of(0).value;
  });
  return result;
}

// Hardware promises only that it is always the same lane.
bool elect_one() {
  emulator::collective("elect", [] {});
  return emulator::lane() == 13;
}

void named_barrier_sync(int id, int threads) {
  emulator::arrive_and_wait(emulator::named_barrier(id, threads), threads, "bar.sync");
}
void named_barrier_arrive(int id, int threads) { emulator::arrive(emulator::named_barrier(id, threads), threads); }
void sync_block() { named_barrier_sync(0, emulator::machine->launch.threads); }

void sync_cluster() {
  using namespace emulator;
  arrive_and_wait(machine->cluster_barrier, machine->launch.threads * machine->launch.cluster, "barrier.cluster");
}

u32x4 read_shared_in_block(u32 from, int rank) {
  using namespace emulator;
  Block& owner = cluster_block(rank);
  if (!owner.running) fail("the shared memory of a block that has exited is read");
  u32x4 four;
  memcpy(&four, readable_shared(owner, from, sizeof four, "a load"), sizeof four);
  return four;
}

void mbarrier_init(u32 barrier, int arrivals) {
  using namespace emulator;
  shared_offset(block(), barrier, 8, 8);
  block().mbarriers[barrier] = MBarrier{0, 0, arrivals, arrivals};
}

void mbarrier_arrive(u32 barrier) { emulator::arrive_on(emulator::mbarrier_at(emulator::block(), barrier)); }

void mbarrier_arrive_in_block(u32 barrier, int rank) {
  emulator::arrive_on(emulator::mbarrier_at(emulator::cluster_block(rank), barrier));
}

void mbarrier_arrive_expecting(u32 barrier, int bytes) {
  emulator::mbarrier_at(emulator::block(), barrier).bytes += bytes;
  mbarrier_arrive(barrier);
}

void mbarrier_wait(u32 address, int parity) {
  emulator::MBarrier& barrier = emulator::mbarrier_at(emulator::block(), address);
  ++barrier.waiters;
  emulator::sleep_while(barrier.parity, parity, "mbarrier.try_wait");
  --barrier.waiters;
}
