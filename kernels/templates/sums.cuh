// From the instruction's accumulators to whole sums. A strip is one instruction tall and any number of fragments wide.

// Widens the accumulators into `sums`, or with PROMOTE adds them there.
template <int STRIPS, int COUNT, int REGISTERS>
DEVICE void collect(Sum (&sums)[STRIPS][COUNT], const Register (&acc)[STRIPS][REGISTERS]) {
#pragma unroll
  for (int strip = 0; strip < STRIPS; ++strip)
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
      const int half = i * ACC_STRIDE;
      const Sum sum = ACC_F16 ? Sum(unpack_f16(u32(acc[strip][half / 2]) >> half % 2 * 16)) : Sum(acc[strip][i]);
      sums[strip][i] = PROMOTE ? sums[strip][i] + sum : sum;
    }
}

// Each warp leaves its partial sums in the workspace. The last slice to arrive adds all of them in slice order, so
// the result does not depend on timing. Returns whether this warp is the last. The counter wraps back to zero.
template <int STRIPS, int COUNT>
DEVICE bool reduce_split_k(Sum (&sums)[STRIPS][COUNT], u64 partials, u64 counters, u64 slot, int split, int splits) {
  constexpr int VECTORS = STRIPS * COUNT / 4, VECTOR_STRIDE = LANES * 16, SLICE_BYTES = VECTORS * VECTOR_STRIDE;
  const int lane = thread_index() % LANES;
  const u64 first_slice = partials + slot * splits * SLICE_BYTES + lane * 16;
#pragma unroll
  for (int v = 0; v < VECTORS; ++v) {
    Sum* four = &sums[v * 4 / COUNT][v * 4 % COUNT];
    write_global(first_slice + split * SLICE_BYTES + v * VECTOR_STRIDE,
                 u32x4{word_of(four[0]), word_of(four[1]), word_of(four[2]), word_of(four[3])});
    four[0] = four[1] = four[2] = four[3] = 0;
  }
  sync_warp();
  int earlier = 0;
  if (lane == 0) earlier = count_arrival(counters + slot * 4, splits - 1);
  sync_warp();
  if (from_lane_zero(earlier) != splits - 1) return false;

  // Unrolling overlaps the loads, but with many accumulators it spills.
#pragma unroll(VECTORS <= 4 ? 4 : 1)
  for (int slice = 0; slice < splits; ++slice)
#pragma unroll
    for (int v = 0; v < VECTORS; ++v) {
      u32 part[4];
      place(part, 0, read_global<u32x4>(first_slice + slice * SLICE_BYTES + v * VECTOR_STRIDE));
#pragma unroll
      for (int i = 0; i < 4; ++i) sums[v * 4 / COUNT][v * 4 % COUNT + i] += as_sum(part[i]);
    }
  return true;
}
