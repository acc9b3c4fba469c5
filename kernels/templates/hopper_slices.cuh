// Where the slices of a Hopper tile meet, when K is split or streamed.
constexpr int SUMS = TILE_M * TILE_N / (WARPS_M * 32);  // of one lane

struct StreamableSlices : WorkspaceSlices<TEAM * WARPS_M, SUMS> {
  DEVICE StreamableSlices(u32, u64 partials, u64 counters, const Work& work, int warp)
      : WorkspaceSlices(partials, counters, work, team_rank() * WARPS_M + warp) {}

  template <int STRIPS, int COUNT>
  DEVICE bool meet(const Sum (&sums)[STRIPS][COUNT]) const {
    if (STREAM_K && splits == 1) return true;
    // The first of two streamed slices ends a run and the second begins one, so the first need seldom be written.
    if (STREAM_K && splits == 2 && split == 0 && once_per_warp([&] { return clear_count_if(counter, 1); })) return true;
    return WorkspaceSlices::meet(sums);
  }
};

// The cluster has only this tile, so its stages can hold the slices. Its teams share out the warps' sums to add.
struct ClusterSlices {
  static constexpr int splits = CLUSTER_K;
  static_assert(splits == 1 || TILE_M * TILE_N * 4 <= STAGING_OFFSET, "the sums must fit in the stages");
  u32 address;
  int split;
  bool adds;

  DEVICE ClusterSlices(u32 stages, u64, u64, const Work& work, int warp)
      : address(stages + warp * SUMS * 4 * 32 + lane_in_slice()), split(work.split), adds(warp % splits == split) {}

  template <int STRIPS, int COUNT>
  DEVICE bool meet(const Sum (&sums)[STRIPS][COUNT]) const {
    named_barrier_sync(1, WARPS_M * 32);  // the other warps' wgmmas still read the stages
    if (!adds || splits > 2) leave_slice(sums, [&](int offset, u32x4 four) { write_shared(address + offset, four); });
    sync_cluster();
    return adds;
  }
  DEVICE u32x4 read(int slice, int offset) const {
    return read_shared_in_block(address + offset, slice * TEAM + team_rank());
  }
};

using Slices = Either<(CLUSTER_K > 1), ClusterSlices, StreamableSlices>;
// ptxas cannot change wgmma's registers in place, so it needs room for a copy of all the sums that are added at once.
constexpr bool SLICED = SPLIT_K || STREAM_K, ADDS_AT_ONCE = SLICED && SUMS <= 32, ADDS_BY_PIECE = SLICED && SUMS > 32;
