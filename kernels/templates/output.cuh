// From accumulators to C. A strip is one instruction tall and any number of fragments wide.

// Each warp leaves its partial sums in the workspace. The last slice to arrive adds all of them in slice order, so
// the result does not depend on timing. Returns whether this warp is the last. The counter wraps back to zero.
template <int STRIPS, int COUNT>
DEVICE bool reduce_split_k(float (&acc)[STRIPS][COUNT], u64 partials, u64 counters, u64 slot, int split, int splits) {
  constexpr int VECTORS = STRIPS * COUNT / 4, VECTOR_STRIDE = 32 * 16, SLICE_BYTES = VECTORS * VECTOR_STRIDE;
  const int lane = thread_index() % 32;
  const u64 first_slice = partials + slot * splits * SLICE_BYTES + lane * 16;
#pragma unroll
  for (int v = 0; v < VECTORS; ++v)
    store_f32x4(first_slice + split * SLICE_BYTES + v * VECTOR_STRIDE, &acc[v * 4 / COUNT][v * 4 % COUNT]);
  sync_warp();
  int earlier = 0;
  if (lane == 0) earlier = count_arrival(counters + slot * 4, splits - 1);
  sync_warp();
  if (from_lane_zero(earlier) != splits - 1) return false;

#pragma unroll
  for (int i = 0; i < STRIPS * COUNT; ++i) acc[i / COUNT][i % COUNT] = 0;
  // Unrolling overlaps the loads, but with many accumulators it spills.
#pragma unroll(VECTORS <= 4 ? 4 : 1)
  for (int slice = 0; slice < splits; ++slice)
#pragma unroll
    for (int v = 0; v < VECTORS; ++v) {
      float part[4];
      load_f32x4(part, first_slice + slice * SLICE_BYTES + v * VECTOR_STRIDE);
#pragma unroll
      for (int i = 0; i < 4; ++i) acc[v * 4 / COUNT][v * 4 % COUNT + i] += part[i];
    }
  return true;
}

DEVICE u32 pack_output(float low, float high) { return OUT_BF16 ? pack_bf16(low, high) : pack_f16(low, high); }

// One matrix of C, in the kernel's own rows and columns: with SWAP, a row here is a column in memory.
struct Output {
  u64 address, pitch;
  int rows, columns;

  // `lane` counts the threads that execute one instruction together.
  template <int COUNT>
  DEVICE void store(const float (&strip)[COUNT], int top, int left, int lane) const {
    const u64 row_stride = SWAP ? OUT_BYTES : pitch, column_stride = SWAP ? pitch : OUT_BYTES;
    top += MapC::row(lane, 0);
    left += MapC::column(lane, 0);
    const u64 corner = address + top * row_stride + left * column_stride;
#pragma unroll
    for (int i = 0; i < COUNT; i += STORE_PAIRS ? 2 : 1) {
      const int row = MapC::row(0, i % MapC::ELEMENTS);
      const int column = MapC::column(0, i % MapC::ELEMENTS) + i / MapC::ELEMENTS * FRAGMENT_N;
      if (row >= rows - top || column >= columns - left) continue;
      const u64 to = corner + row * row_stride + column * column_stride;
      if constexpr (STORE_PAIRS && OUT_BYTES == 4) store_f32x2(to, &strip[i]);
      else if constexpr (STORE_PAIRS) store_u32(to, pack_output(strip[i], strip[i + 1]));
      else if constexpr (OUT_BYTES == 4) store_f32(to, strip[i]);
      else store_u16(to, u16(pack_output(strip[i], 0)));
    }
  }
};
