// Stands in for a kernel's instruction wrappers. Each kernel is compiled with it, so it includes nothing.
#pragma once
#define TILETUNE_EMULATOR
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
struct u32x2 { u32 x, y; };
struct u32x4 { u32 x, y, z, w; };

#define DEVICE inline
#define KERNEL(name, threads) constexpr int name##_threads = threads; static void name
#define GRID_CONSTANT const

// The emulator's own encoding; device.py fills it. Sizes and boxes are (columns, rows, batch), in elements.
struct TensorMap {
  u64 address, element_bytes, size[3], pitch, batch_pitch, box_columns, box_rows, swizzle_bytes, unused[6];
};

int thread_index();
int block_index();
int block_count();
u32 shared_base();
void sync_block();
void sync_warp();
void sync_cluster();
inline void sync_cluster_relaxed() { sync_cluster(); }
int from_lane_zero(int value);
bool elect_one();
void named_barrier_sync(int id, int threads);
void named_barrier_arrive(int id, int threads);
void wait_for_previous_grid();
inline void let_next_grid_start() {}

inline float as_float(u32 bits) { return __builtin_bit_cast(float, bits); }
inline u32 as_bits(float value) { return __builtin_bit_cast(u32, value); }
inline float fast_exp2(float x) { return __builtin_exp2f(x); }
inline float fast_reciprocal(float x) { return 1 / x; }
float unpack_f16(u16 code);
u32 pack_f16(float low, float high);
u32 pack_bf16(float low, float high);
u32 count_arrival(u64 counter, u32 last);
u32 clear_count_if(u64 counter, u32 expected);
u32x4 read_shared_in_block(u32 from, int rank);
void copy_async_commit();
void stmatrix_x4(u32 to, const u32* registers);

void mbarrier_init(u32 barrier, int arrivals);
inline void fence_mbarrier_init() {}
void mbarrier_arrive(u32 barrier);
void mbarrier_arrive_in_block(u32 barrier, int rank);
void mbarrier_arrive_expecting(u32 barrier, int bytes);
void mbarrier_wait(u32 barrier, int parity);

void fence_async_proxy();
inline void prefetch_tensor_map(const TensorMap&) {}
inline u64 l2_policy(bool evict_first) { return evict_first; }
void tma_prefetch(const TensorMap& map, int column, int row, int batch);
void tma_load(u32 to, const TensorMap& map, int column, int row, int batch, u32 barrier, u64 policy);
void tma_multicast(u32 to, const TensorMap& map, int column, int row, int batch, u32 barrier, u16 blocks, u64 policy);
void tma_store(const TensorMap& map, int column, int row, int batch, u32 from);
void tma_store_commit();

void wgmma_fence();
void wgmma_commit();
template <class T>
void hold_register(T&) {}

namespace emulator {
void load_global(void* to, u64 from, int bytes);
void store_global(u64 to, const void* from, int bytes);
void load_shared(void* to, u32 from, int bytes);
void store_shared(u32 to, const void* from, int bytes);
void copy_async(u32 to, u64 from, int bytes, int valid_bytes);
void copy_async_wait(int pending);
void tma_store_wait(int pending);
void ldmatrix(u32* registers, u32 from, int count, bool transpose);
void mma(const char* instruction, void* d, const u32* a, const u32* b);
void wmma_load(const char* instruction, u32* registers, u32 from);
void wmma_store(const char* instruction, u32 to, const void* d);
void wgmma(const char* instruction, void* d, u64 a, u64 b, bool add, bool transpose_a, bool transpose_b);
void wgmma_wait(int pending);
void set_registers(int count);

// Calls a kernel as the driver does, from an array of pointers to its arguments.
template <class... Parameter>
void invoke(void (*kernel)(Parameter...), void** arguments) {
  struct InOrder {  // braces evaluate left to right; parentheses need not
    InOrder(void (*call)(Parameter...), const Parameter&... values) { call(values...); }
  };
  InOrder{kernel, *static_cast<Parameter*>(*arguments++)...};
}
template <class... Parameter>
int parameter_sizes(void (*)(Parameter...), int* sizes) {
  ((*sizes++ = sizeof(Parameter)), ...);
  return sizeof...(Parameter);
}
}  // namespace emulator

#define EXPORT_KERNEL(name)                                                                       \
  extern "C" void entry_##name(void** arguments) { emulator::invoke(name, arguments); }           \
  extern "C" int parameters_##name(int* sizes) { return emulator::parameter_sizes(name, sizes); } \
  extern "C" int threads_##name() { return name##_threads; }

template <class T>
T read_global(u64 from) {
  T value;
  emulator::load_global(&value, from, sizeof value);
  return value;
}
template <class T>
T read_shared(u32 from) {
  T value;
  emulator::load_shared(&value, from, sizeof value);
  return value;
}
template <class T>
void write_global(u64 to, T value) { emulator::store_global(to, &value, sizeof value); }
template <class T>
void write_shared(u32 to, T value) { emulator::store_shared(to, &value, sizeof value); }
template <int BYTES>
void copy_async(u32 to, u64 from, int valid_bytes) { emulator::copy_async(to, from, BYTES, valid_bytes); }
template <int PENDING>
void copy_async_wait() { emulator::copy_async_wait(PENDING); }
template <int PENDING>
void tma_store_wait() { emulator::tma_store_wait(PENDING); }
template <int PENDING>
void wgmma_wait() { emulator::wgmma_wait(PENDING); }
template <int COUNT, bool TRANSPOSE>
void ldmatrix(u32* registers, u32 from) { emulator::ldmatrix(registers, from, COUNT, TRANSPOSE); }
template <int COUNT>
void lower_registers() { emulator::set_registers(COUNT); }
template <int COUNT>
void raise_registers() { emulator::set_registers(COUNT); }
