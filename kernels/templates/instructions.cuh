// One wrapper per instruction. The emulator replaces these and nothing else, so a kernel reaches memory only through
// them: a global address is a u64 and a shared address is a u32.
#ifndef TILETUNE_EMULATOR
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;

#define DEVICE __device__ __forceinline__
#define KERNEL(threads) extern "C" __global__ void __launch_bounds__(threads, 1)

DEVICE int thread_index() { return threadIdx.x; }
DEVICE int block_index() { return blockIdx.x; }
DEVICE int block_count() { return gridDim.x; }
DEVICE u32 shared_base() {
  extern __shared__ __align__(1024) unsigned char dynamic_shared[];
  return (u32)__cvta_generic_to_shared(dynamic_shared);
}

DEVICE void sync_block() { __syncthreads(); }
DEVICE void sync_warp() { __syncwarp(); }
DEVICE int from_lane_zero(int value) { return __shfl_sync(~0u, value, 0); }

DEVICE u32 pack_f16(float low, float high) {
  u32 pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
DEVICE u32 pack_bf16(float low, float high) {
  u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

DEVICE u16 load_u16(u64 from) {
  u16 value;
  asm volatile("ld.global.nc.u16 %0, [%1];" : "=h"(value) : "l"(from));
  return value;
}
// Goes past L1, which may hold what another block has since overwritten.
DEVICE void load_f32x4(float* v, u64 from) {
  asm volatile("ld.global.cg.v4.f32 {%0, %1, %2, %3}, [%4];"
               : "=f"(v[0]), "=f"(v[1]), "=f"(v[2]), "=f"(v[3]) : "l"(from) : "memory");
}
DEVICE void store_u16(u64 to, u16 value) { asm volatile("st.global.u16 [%0], %1;" :: "l"(to), "h"(value) : "memory"); }
DEVICE void store_u32(u64 to, u32 value) { asm volatile("st.global.u32 [%0], %1;" :: "l"(to), "r"(value) : "memory"); }
DEVICE void store_f32(u64 to, float value) { asm volatile("st.global.f32 [%0], %1;" :: "l"(to), "f"(value) : "memory"); }
DEVICE void store_f32x2(u64 to, const float* v) {
  asm volatile("st.global.v2.f32 [%0], {%1, %2};" :: "l"(to), "f"(v[0]), "f"(v[1]) : "memory");
}
DEVICE void store_f32x4(u64 to, const float* v) {
  asm volatile("st.global.v4.f32 [%0], {%1, %2, %3, %4};"
               :: "l"(to), "f"(v[0]), "f"(v[1]), "f"(v[2]), "f"(v[3]) : "memory");
}
// Returns the old value and stores old + 1, or 0 once the old value is `last`. Releases and acquires device-wide.
DEVICE u32 count_arrival(u64 counter, u32 last) {
  u32 old;
  asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;" : "=r"(old) : "l"(counter), "r"(last) : "memory");
  return old;
}

DEVICE void store_shared_u32x4(u32 to, const u32* v) {
  asm volatile("st.shared.v4.u32 [%0], {%1, %2, %3, %4};"
               :: "r"(to), "r"(v[0]), "r"(v[1]), "r"(v[2]), "r"(v[3]) : "memory");
}
// Reads `valid_bytes` and fills the rest with zeros.
template <int BYTES>
DEVICE void copy_async(u32 to, u64 from, int valid_bytes) {
  if constexpr (BYTES == 16)
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;"
                 :: "r"(to), "l"(from), "r"(valid_bytes) : "memory");
  else
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;"
                 :: "r"(to), "l"(from), "n"(BYTES), "r"(valid_bytes) : "memory");
}
DEVICE void copy_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int PENDING>
DEVICE void copy_async_wait() { asm volatile("cp.async.wait_group %0;" :: "n"(PENDING) : "memory"); }

template <bool TRANSPOSE>
DEVICE void ldmatrix_x4(u32* r, u32 from) {
  if constexpr (TRANSPOSE)
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(from) : "memory");
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(from) : "memory");
}
#endif
