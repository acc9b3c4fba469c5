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

// A slice holds one warp's partial sums, four at a time, with neighbouring lanes side by side.
DEVICE int lane_in_slice() { return thread_index() % LANES * 16; }

template <int STRIPS, int COUNT, class Write>
DEVICE void leave_slice(const Sum (&sums)[STRIPS][COUNT], Write write) {
#pragma unroll
  for (int at = 0; at < STRIPS * COUNT; at += 4) {
    const Sum* four = &sums[at / COUNT][at % COUNT];
    write(at * 4 * LANES, u32x4{word_of(four[0]), word_of(four[1]), word_of(four[2]), word_of(four[3])});
  }
}

// Makes N sums whole, from the one numbered `first`. The result must not depend on who adds: two slices commute, so
// the warp's own stays in its registers, and more are all read in order.
template <int N, int STRIPS, int COUNT, class Slices>
DEVICE void add_slices(Sum (&sums)[STRIPS][COUNT], int first, const Slices& slices) {
  const bool keeps = slices.splits <= 2;
  const int begin = keeps && slices.split == 0, end = slices.splits - (keeps && slices.split == 1);
#pragma unroll
  for (int at = first; at < first + N; ++at) sums[at / COUNT][at % COUNT] = keeps ? sums[at / COUNT][at % COUNT] : 0;
  // Unrolling overlaps the loads, but with many sums it spills.
#pragma unroll(STRIPS * COUNT <= 16 ? 4 : 1)
  for (int slice = begin; slice < end; ++slice)
#pragma unroll
    for (int at = first; at < first + N; at += 4) {
      u32 part[4];
      place(part, 0, slices.read(slice, at * 4 * LANES));
#pragma unroll
      for (int i = 0; i < 4; ++i) sums[at / COUNT][at % COUNT + i] += as_sum(part[i]);
    }
}

// One lane acts for the warp, after all that the warp has done and before all that it will.
template <class Action>
DEVICE int once_per_warp(Action action) {
  int result = 0;
  sync_warp();
  if (thread_index() % LANES == 0) result = action();
  sync_warp();
  return from_lane_zero(result);
}

// One warp's slices of a tile, of SUMS to a lane, where WARPS warps share a tile. Nobody waits: the last to arrive adds.
template <int WARPS, int SUMS>
struct WorkspaceSlices {
  static constexpr u64 BYTES = SUMS * 4 * LANES;
  u64 first, counter;
  int split, splits;

  DEVICE WorkspaceSlices(u64 partials, u64 counters, const Work& work, int warp)
      : first(partials + (u64(work.first_slice) * WARPS + warp) * BYTES + lane_in_slice()),
        counter(counters + (u64(work.tile) * WARPS + warp) * 4), split(work.split), splits(work.splits) {}

  // Returns whether this warp is the one to add. The counter wraps back to zero.
  template <int STRIPS, int COUNT>
  DEVICE bool meet(const Sum (&sums)[STRIPS][COUNT]) const {
    leave_slice(sums, [&](int offset, u32x4 four) { write_global(first + split * WARPS * BYTES + offset, four); });
    return once_per_warp([&] { return count_arrival(counter, splits - 1); }) == splits - 1;
  }
  DEVICE u32x4 read(int slice, int offset) const { return read_global<u32x4>(first + slice * WARPS * BYTES + offset); }
};
