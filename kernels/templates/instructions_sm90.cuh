// Hopper's instruction wrappers, which the emulator also replaces.
#ifndef TILETUNE_EMULATOR
struct alignas(64) TensorMap { u64 opaque[16]; };
#define GRID_CONSTANT const __grid_constant__

// True in one lane of the warp, the same one each time.
DEVICE bool elect_one() {
  u32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected;
}
DEVICE void sync_cluster() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }
// Orders no memory but what a fence has released, and so spares a device-wide barrier.
DEVICE void sync_cluster_relaxed() { asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory"); }
DEVICE void named_barrier_sync(int id, int threads) {
  asm volatile("bar.sync %0, %1;" :: "r"(id), "r"(threads) : "memory");
}
DEVICE void named_barrier_arrive(int id, int threads) {
  asm volatile("bar.arrive %0, %1;" :: "r"(id), "r"(threads) : "memory");
}
template <int COUNT>
DEVICE void lower_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" :: "n"(COUNT)); }
template <int COUNT>
DEVICE void raise_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" :: "n"(COUNT)); }

DEVICE u32x4 read_shared_in_block(u32 from, int rank) {
  u32x4 four;
  asm volatile("{ .reg .b32 there; mapa.shared::cluster.u32 there, %4, %5;"
               " ld.shared::cluster.v4.u32 {%0, %1, %2, %3}, [there]; }"
               : "=r"(four.x), "=r"(four.y), "=r"(four.z), "=r"(four.w) : "r"(from), "r"(rank) : "memory");
  return four;
}
// Returns the old value, and stores 0 if that is `expected`. Acquires device-wide.
DEVICE u32 clear_count_if(u64 counter, u32 expected) {
  u32 old;
  asm volatile("atom.acquire.gpu.global.cas.b32 %0, [%1], %2, 0;" : "=r"(old) : "l"(counter), "r"(expected) : "memory");
  return old;
}

DEVICE void wait_for_previous_grid() { asm volatile("griddepcontrol.wait;" ::: "memory"); }
DEVICE void let_next_grid_start() { asm volatile("griddepcontrol.launch_dependents;" ::: "memory"); }

DEVICE void mbarrier_init(u32 barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" :: "r"(barrier), "r"(arrivals) : "memory");
}
DEVICE void fence_mbarrier_init() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }
DEVICE void mbarrier_arrive(u32 barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" :: "r"(barrier) : "memory");
}
DEVICE void mbarrier_arrive_in_block(u32 barrier, int rank) {
  asm volatile("{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1;"
               " mbarrier.arrive.shared::cluster.b64 _, [there]; }" :: "r"(barrier), "r"(rank) : "memory");
}
DEVICE void mbarrier_arrive_expecting(u32 barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" :: "r"(barrier), "r"(bytes) : "memory");
}
// Returns once the phase with this parity is over.
DEVICE void mbarrier_wait(u32 barrier, int parity) {
  asm volatile("{ .reg .pred over; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 over, [%0], %1; @!over bra AGAIN; }"
               :: "r"(barrier), "r"(parity) : "memory");
}

// Makes this thread's ordinary shared-memory writes visible to TMA and wgmma.
DEVICE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
DEVICE void prefetch_tensor_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" :: "l"(&map) : "memory");
}
DEVICE u64 l2_policy(bool evict_first) {
  u64 policy;
  if (evict_first) asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  else asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(policy));
  return policy;
}
DEVICE void tma_prefetch(const TensorMap& map, int column, int row, int batch) {
  asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];"
               :: "l"(&map), "r"(column), "r"(row), "r"(batch) : "memory");
}
DEVICE void tma_load(u32 to, const TensorMap& map, int column, int row, int batch, u32 barrier, u64 policy) {
  asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
               " [%0], [%1, {%2, %3, %4}], [%5], %6;"
               :: "r"(to), "l"(&map), "r"(column), "r"(row), "r"(batch), "r"(barrier), "l"(policy) : "memory");
}
// Writes the same offset, and signals the same barrier, in every block of the mask.
DEVICE void tma_multicast(u32 to, const TensorMap& map, int column, int row, int batch, u32 barrier, u16 blocks,
                          u64 policy) {
  asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
               ".L2::cache_hint [%0], [%1, {%2, %3, %4}], [%5], %6, %7;"
               :: "r"(to), "l"(&map), "r"(column), "r"(row), "r"(batch), "r"(barrier), "h"(blocks), "l"(policy)
               : "memory");
}
DEVICE void tma_store(const TensorMap& map, int column, int row, int batch, u32 from) {
  asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];"
               :: "l"(&map), "r"(column), "r"(row), "r"(batch), "r"(from) : "memory");
}
DEVICE void tma_store_commit() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }
// Waits until all but the last PENDING groups have read their shared memory.
template <int PENDING>
DEVICE void tma_store_wait() { asm volatile("cp.async.bulk.wait_group.read %0;" :: "n"(PENDING) : "memory"); }

DEVICE void stmatrix_x4(u32 to, const u32* r) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
               :: "r"(to), "r"(r[0]), "r"(r[1]), "r"(r[2]), "r"(r[3]) : "memory");
}

DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING>
DEVICE void wgmma_wait() { asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(PENDING) : "memory"); }
// The compiler does not know that a wait delivers the accumulators: this stops it moving their uses above one.
DEVICE void hold_register(float& value) { asm volatile("" : "+f"(value) :: "memory"); }
DEVICE void hold_register(int& value) { asm volatile("" : "+r"(value) :: "memory"); }
DEVICE void hold_register(u32& value) { asm volatile("" : "+r"(value) :: "memory"); }
#endif
