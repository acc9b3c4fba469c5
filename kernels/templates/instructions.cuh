// One wrapper per NVIDIA instruction. The emulator replaces these and nothing else, so a kernel reaches memory only
// through them: a global address is a u64 and a shared address is a u32.
#ifndef TILETUNE_EMULATOR
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef uint2 u32x2;
typedef uint4 u32x4;

#define DEVICE __device__ __forceinline__
#define KERNEL(name, threads) extern "C" __global__ void __launch_bounds__(threads, 1) name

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

DEVICE float as_float(u32 bits) { return __uint_as_float(bits); }
DEVICE u32 as_bits(float value) { return __float_as_uint(value); }
// Flushing subnormals keeps each to one instruction.
DEVICE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
DEVICE float fast_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
DEVICE float unpack_f16(u16 code) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(code));
  return value;
}
#if __CUDA_ARCH__ >= 800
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
#else
DEVICE u32 pack_f16(float low, float high) {
  u32 pair;
  asm("{ .reg .b16 l, h; cvt.rn.f16.f32 l, %1; cvt.rn.f16.f32 h, %2; mov.b32 %0, {l, h}; }"
      : "=r"(pair) : "f"(low), "f"(high));
  return pair;
}
DEVICE u32 to_bf16(float x) { return x != x ? 0x7FFF : (as_bits(x) + 0x7FFF + (as_bits(x) >> 16 & 1)) >> 16; }
DEVICE u32 pack_bf16(float low, float high) { return to_bf16(low) | to_bf16(high) << 16; }
#endif

template <class T>
DEVICE T read_global(u64 from) { return *static_cast<const T*>(__cvta_global_to_generic(from)); }
template <class T>
DEVICE void write_global(u64 to, T value) { *static_cast<T*>(__cvta_global_to_generic(to)) = value; }
// NVRTC would store these a word at a time.
DEVICE void write_global(u64 to, u32x2 two) {
  asm volatile("st.global.v2.u32 [%0], {%1, %2};" :: "l"(to), "r"(two.x), "r"(two.y) : "memory");
}
DEVICE void write_global(u64 to, u32x4 four) {
  asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};"
               :: "l"(to), "r"(four.x), "r"(four.y), "r"(four.z), "r"(four.w) : "memory");
}
template <class T>
DEVICE T read_shared(u32 from) { return *static_cast<const T*>(__cvta_shared_to_generic(from)); }
template <class T>
DEVICE void write_shared(u32 to, T value) { *static_cast<T*>(__cvta_shared_to_generic(to)) = value; }

// Returns the old value and stores old + 1, or 0 once the old value is `last`. Releases and acquires device-wide.
DEVICE u32 count_arrival(u64 counter, u32 last) {
  u32 old;
  asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;" : "=r"(old) : "l"(counter), "r"(last) : "memory");
  return old;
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

#define LDMATRIX(trans)                                                                                \
  if constexpr (COUNT == 4)                                                                            \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" trans ".shared.b16 {%0, %1, %2, %3}, [%4];"           \
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(from) : "memory");             \
  else if constexpr (COUNT == 2)                                                                       \
    asm volatile("ldmatrix.sync.aligned.m8n8.x2" trans ".shared.b16 {%0, %1}, [%2];"                   \
                 : "=r"(r[0]), "=r"(r[1]) : "r"(from) : "memory");                                     \
  else                                                                                                 \
    asm volatile("ldmatrix.sync.aligned.m8n8.x1" trans ".shared.b16 {%0}, [%1];" : "=r"(r[0]) : "r"(from) : "memory");
template <int COUNT, bool TRANSPOSE>
DEVICE void ldmatrix(u32* r, u32 from) {
  if constexpr (TRANSPOSE) { LDMATRIX(".trans") } else { LDMATRIX("") }
}
#undef LDMATRIX
#endif
