// Stands in for a kernel's instruction wrappers. Each kernel is compiled with it, so it includes nothing.
#pragma once
#define TILETUNE_EMULATOR
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;

#define DEVICE inline
#define KERNEL(threads) constexpr int MAX_THREADS = threads; static void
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
int from_lane_zero(int value);
bool elect_one();
void named_barrier_sync(int id, int threads);
void named_barrier_arrive(int id, int threads);
void wait_for_previous_grid();
inline void let_next_grid_start() {}

u32 pack_f16(float low, float high);
u32 pack_bf16(float low, float high);
u32 count_arrival(u64 counter, u32 last);
void store_shared_u32x4(u32 to, const u32* values);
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
void tma_load(u32 to, const TensorMap& map, int column, int row, int batch, u32 barrier);
void tma_multicast(u32 to, const TensorMap& map, int column, int row, int batch, u32 barrier, u16 blocks);
void tma_store(const TensorMap& map, int column, int row, int batch, u32 from);
void tma_store_commit();

void wgmma_fence();
void wgmma_commit();
inline void hold_register(float&) {}

namespace emulator {
void load_global(void* to, u64 from, int bytes);
void store_global(u64 to, const void* from, int bytes);
void copy_async(u32 to, u64 from, int bytes, int valid_bytes);
void copy_async_wait(int pending);
void tma_store_wait(int pending);
void ldmatrix(u32* registers, u32 from, bool transpose);
void mma(const char* instruction, float* d, const u32* a, const u32* b);
void wgmma(const char* instruction, float* d, u64 a, u64 b, bool add, bool transpose_a, bool transpose_b);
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

#define EXPORT_KERNEL(name)                                                                     \
  extern "C" void kernel_entry(void** arguments) { emulator::invoke(name, arguments); }         \
  extern "C" int kernel_parameters(int* sizes) { return emulator::parameter_sizes(name, sizes); } \
  extern "C" int kernel_threads() { return MAX_THREADS; }

inline u16 load_u16(u64 from) {
  u16 value;
  emulator::load_global(&value, from, 2);
  return value;
}
inline void load_f32x4(float* values, u64 from) { emulator::load_global(values, from, 16); }
inline void store_u16(u64 to, u16 value) { emulator::store_global(to, &value, 2); }
inline void store_u32(u64 to, u32 value) { emulator::store_global(to, &value, 4); }
inline void store_f32(u64 to, float value) { emulator::store_global(to, &value, 4); }
inline void store_f32x2(u64 to, const float* values) { emulator::store_global(to, values, 8); }
inline void store_f32x4(u64 to, const float* values) { emulator::store_global(to, values, 16); }
template <int BYTES>
void copy_async(u32 to, u64 from, int valid_bytes) { emulator::copy_async(to, from, BYTES, valid_bytes); }
template <int PENDING>
void copy_async_wait() { emulator::copy_async_wait(PENDING); }
template <int PENDING>
void tma_store_wait() { emulator::tma_store_wait(PENDING); }
template <int PENDING>
void wgmma_wait() { emulator::wgmma_wait(PENDING); }
template <bool TRANSPOSE>
void ldmatrix_x4(u32* registers, u32 from) { emulator::ldmatrix(registers, from, TRANSPOSE); }
template <int COUNT>
void lower_registers() { emulator::set_registers(COUNT); }
template <int COUNT>
void raise_registers() { emulator::set_registers(COUNT); }
