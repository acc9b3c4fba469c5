// The wrappers of instructions.cuh for AMD GPUs. They need no header and no device library.
#ifndef TILETUNE_EMULATOR
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef u32 u32x2 __attribute__((ext_vector_type(2)));
typedef u32 u32x4 __attribute__((ext_vector_type(4)));

#define DEVICE __attribute__((device, always_inline)) inline
#define KERNEL(name, threads) extern "C" __attribute__((global, amdgpu_flat_work_group_size(threads, threads))) void name
#define GLOBAL __attribute__((address_space(1)))
#define LOCAL __attribute__((address_space(3)))

DEVICE int thread_index() { return __builtin_amdgcn_workitem_id_x(); }
DEVICE int block_index() { return __builtin_amdgcn_workgroup_id_x(); }
// Static, so that the code object states its size.
DEVICE u32 shared_base() {
  static __attribute__((shared, aligned(128))) u8 lds[SHARED_BYTES];
  return u32(u64((LOCAL u8*)lds));
}

DEVICE void sync_block() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}
DEVICE void sync_warp() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}
DEVICE int from_lane_zero(int value) { return __builtin_amdgcn_readlane(value, 0); }

DEVICE float as_float(u32 bits) { return __builtin_bit_cast(float, bits); }
DEVICE u32 as_bits(float value) { return __builtin_bit_cast(u32, value); }
DEVICE float fast_exp2(float x) { return __builtin_amdgcn_exp2f(x); }
DEVICE float fast_reciprocal(float x) { return __builtin_amdgcn_rcpf(x); }
DEVICE float unpack_f16(u16 code) { return __builtin_bit_cast(_Float16, code); }
template <class Half>
DEVICE u32 pack_halves(float low, float high) {
  return __builtin_bit_cast(u16, Half(low)) | u32(__builtin_bit_cast(u16, Half(high))) << 16;
}
DEVICE u32 pack_f16(float low, float high) { return pack_halves<_Float16>(low, high); }
DEVICE u32 pack_bf16(float low, float high) { return pack_halves<__bf16>(low, high); }

template <class T>
DEVICE T read_global(u64 from) { return *(const GLOBAL T*)from; }
template <class T>
DEVICE void write_global(u64 to, T value) { *(GLOBAL T*)to = value; }
template <class T>
DEVICE T read_shared(u32 from) { return *(const LOCAL T*)u64(from); }
template <class T>
DEVICE void write_shared(u32 to, T value) { *(LOCAL T*)u64(to) = value; }

DEVICE u32 count_arrival(u64 counter, u32 last) {
  return __builtin_amdgcn_atomic_inc32((u32*)(GLOBAL u32*)counter, last, __ATOMIC_ACQ_REL, "agent");
}

// NVIDIA's alone. The main loop names them in branches that are not compiled here.
template <int BYTES> __attribute__((device)) void copy_async(u32 to, u64 from, int valid_bytes);
__attribute__((device)) void copy_async_commit();
template <int PENDING> __attribute__((device)) void copy_async_wait();
template <int COUNT, bool TRANSPOSE> __attribute__((device)) void ldmatrix(u32* registers, u32 from);
#endif
