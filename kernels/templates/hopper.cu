// The hopper family: a persistent grid in which one producer thread feeds consumer warpgroups through TMA, and they
// multiply with wgmma.
constexpr int PRODUCER_WARP = CONSUMER_GROUPS * 4;
constexpr int GROUP_ROWS = OUT_TILE_M / TILE_GROUPS, OUT_STRIPS = GROUP_ROWS / MMA_M, STRIPS = OUT_STRIPS * ROW_PARTS;
constexpr int STRIP_SUMS = TILE_N / 2, STRIP_REGISTERS = ACC_F16 ? STRIP_SUMS / 2 : STRIP_SUMS;

// Programmatic dependent launch: all before the wait overlaps the previous kernel. A prefetch may, because it only
// fills L2, where that kernel's writes also go.
DEVICE void produce(Ring ring, const Turns& turns, const X& x, const Y& y, bool prefetch_b) {
  for (u32 turn = 0; turns.has(turn); ++turn) {
    const Work work = turns[turn];
    if (turn == 0) {
#pragma unroll 1
      for (int k_tile = 0; k_tile < lesser(prefetch_b * STAGES, work.k_tiles); ++k_tile) {
        if (SWAP) x.prefetch(work.row, work.first_k_tile + k_tile, work.batch);
        else y.prefetch(work.column, work.first_k_tile + k_tile, work.batch);
      }
      wait_for_previous_grid();
    }
#pragma unroll 1
    for (int k_tile = 0; k_tile < work.k_tiles; ++k_tile, ring.step()) {
      mbarrier_wait(ring.empty(), ring.parity ^ 1);
      mbarrier_arrive_expecting(ring.full(), STAGE_BYTES);
      x.load(ring.tile(), work.row, work.first_k_tile + k_tile, work.batch, ring.full());
      y.load(ring.tile() + X::BYTES, work.column, work.first_k_tile + k_tile, work.batch, ring.full());
    }
  }
}

// Every producer of the team may write this block's stage, so each must hear that this warp has left it.
DEVICE void release(u32 empty) {
  const int lane = thread_index() % 32;
  if (lane >= TEAM) return;
  if (TEAM == 1) mbarrier_arrive(empty); else mbarrier_arrive_in_block(empty, team_leader() + lane);
}

// Waits for every wgmma, leaves their stage, and takes their results.
DEVICE void drain(Sum (&sums)[STRIPS][STRIP_SUMS], Register (&acc)[STRIPS][STRIP_REGISTERS], u32 in_use) {
  wgmma_wait<0>();
#pragma unroll
  for (int i = 0; i < STRIPS * STRIP_REGISTERS; ++i) hold_register(acc[i / STRIP_REGISTERS][i % STRIP_REGISTERS]);
  release(in_use);
  collect(sums, acc);
}

// Issues a tile's wgmmas, one K tile ahead of the waits. Returns the `empty` barrier of the stage still being read.
// With PROMOTE each K tile starts from zero, and is drained before the next.
DEVICE u32 multiply(Sum (&sums)[STRIPS][STRIP_SUMS], Register (&acc)[STRIPS][STRIP_REGISTERS], Ring& ring, int k_tiles,
                    int group_row) {
  u32 in_use = 0;
#pragma unroll 1
  for (int k_tile = 0; k_tile < k_tiles; ++k_tile, ring.step()) {
    const u64 x = X::descriptor(ring.tile() + X::advance(group_row, 0) * 16), y = Y::descriptor(ring.tile() + X::BYTES);
    mbarrier_wait(ring.full(), ring.parity);
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < TILE_K / MMA_K; ++step)
#pragma unroll
      for (int strip = 0; strip < STRIPS; ++strip) {
        const int row = strip % OUT_STRIPS * MMA_M + strip / OUT_STRIPS * OUT_TILE_M;
        wgmma(acc[strip], x + X::advance(row, step), y + Y::advance(0, step), (k_tile > 0 && !PROMOTE) || step > 0);
      }
    wgmma_commit();
    if constexpr (PROMOTE) {
      drain(sums, acc, ring.empty());
      continue;
    }
    wgmma_wait<1>();
    if (k_tile > 0) release(in_use);
    in_use = ring.empty();
  }
  return in_use;
}

KERNEL(matmul, THREADS)(GRID_CONSTANT TensorMap x_map, GRID_CONSTANT TensorMap y_map, GRID_CONSTANT TensorMap c_map,
                        int x_batch_step, int y_batch_step, int l2_hints,
                        u64 c_address, u64 c_pitch, u64 c_batch_pitch, u64 bias, u64 a_scale, u64 b_scale,
                        u32 a_scale_batch_pitch, u32 b_scale_batch_pitch, float alpha, float beta,
                        int rows, int columns, int k, int batch, int splits, int band, u64 partials, u64 counters) {
  const int warp = from_lane_zero(thread_index() / 32);  // the shuffle tells the compiler that the warp agrees
  Ring ring{shared_base()};
  if (warp == PRODUCER_WARP && elect_one()) {
    prefetch_tensor_map(x_map);
    prefetch_tensor_map(y_map);
    for (Ring each = ring; each.parity == 0; each.step()) {
      mbarrier_init(each.full(), 1);
      mbarrier_init(each.empty(), WARPS_M * TEAM);
    }
    fence_mbarrier_init();
    fence_async_proxy();
  }
  sync_warp();
  if (TEAM > 1) sync_cluster_relaxed(); else sync_block();
  const Turns turns(Order(rows, columns, k, batch, CLUSTER_K > 1 ? CLUSTER_K : splits, band));

  if (warp >= PRODUCER_WARP) {
    if constexpr (CONSUMER_REGISTERS) lower_registers<PRODUCER_REGISTERS>();
    if (warp == PRODUCER_WARP && elect_one()) {
      const int rank_m = team_rank() % CLUSTER_M, rank_n = team_rank() / CLUSTER_M;
      constexpr int FIRST_COLUMN = (1 << CLUSTER_M) - 1, FIRST_ROW = ((1 << TEAM) - 1) / FIRST_COLUMN;
      const u16 same_rows = FIRST_ROW << team_leader() + rank_m;
      const u16 same_columns = FIRST_COLUMN << team_leader() + rank_n * CLUSTER_M;
      // A B that no other tile reads should not push A, or the caller's data, out of L2.
      const bool b_read_once = (SWAP ? turns.order.tiles_n : turns.order.tiles_m) == 1 &&
                               (batch == 1 || (SWAP ? x_batch_step : y_batch_step));
      const u64 a_policy = l2_policy(false), b_policy = l2_policy(l2_hints && b_read_once);
      produce(ring, turns, {x_map, rows, x_batch_step, rank_n, same_rows, SWAP ? b_policy : a_policy},
              {y_map, columns, y_batch_step, rank_m, same_columns, SWAP ? a_policy : b_policy}, l2_hints);
    }
    if constexpr (CLUSTER_K > 1) sync_warp(), sync_cluster();  // where the slices meet, which counts every thread
  } else {
    if constexpr (CONSUMER_REGISTERS) raise_registers<CONSUMER_REGISTERS>();
    wait_for_previous_grid();
    let_next_grid_start();
    const int group = warp / 4, group_row = group % TILE_GROUPS * GROUP_ROWS;
    StagedStore staged{ring.shared + STAGING_OFFSET + warp * 2 * STORE_BYTES};
    Register acc[STRIPS][STRIP_REGISTERS];
    for (u32 turn = 0; turns.has(turn); ++turn) {
      Work work = turns[turn];

      // Ping-pong: the groups take alternate tiles, and hand the tensor cores over through barriers 1 and 2. That
      // order also keeps a group from waiting on a parity that the ring has yet to reach.
      if (PINGPONG && turn % 2 != group) {
        ring.skip(work.k_tiles);
        continue;
      }
      // The tile's place takes several divisions. The compiler would leave them until the epilogue, which nothing hides.
      hold_register(work.batch), hold_register(work.row), hold_register(work.column);
      if (PINGPONG && turn > 0) named_barrier_sync(1 + group, 256);
      Sum sums[STRIPS][STRIP_SUMS] = {};
      const u32 in_use = multiply(sums, acc, ring, work.k_tiles, group_row);
      if (PINGPONG && turns.has(turn + 1)) named_barrier_arrive(2 - group, 256);
      if constexpr (!PROMOTE) drain(sums, acc, in_use);

      const Slices slices(ring.shared, partials, counters, work, warp % WARPS_M);
      if (SLICED && !slices.meet(sums)) continue;
      if constexpr (ADDS_AT_ONCE) add_slices<SUMS>(sums, 0, slices);
      const Output c{c_address + work.batch * c_batch_pitch, c_pitch, bias, a_scale + u64(work.batch) * a_scale_batch_pitch,
                     b_scale + u64(work.batch) * b_scale_batch_pitch, alpha, beta, rows, columns};
#pragma unroll
      for (int at = 0; at < OUT_STRIPS * OUT_TILE_N; at += PIECE_COLUMNS) {
        const int strip = at / OUT_TILE_N, first = at % OUT_TILE_N;
#pragma unroll
        for (int part = 0; part < B_PARTS * ADDS_BY_PIECE; ++part)
          add_slices<PIECE_COLUMNS / 2>(sums, strip * STRIP_SUMS + first / 2 + part * (SWAP ? SUMS : STRIP_SUMS) / 2, slices);
        const int top = work.row + group_row + strip * MMA_M, left = work.column + first;
        Value values[PIECE_COLUMNS / 2];
        c.finish(values, sums, strip, first / 2, top, left, thread_index() % 128);
        const int filled = first % STORE_COLUMNS, warp_top = top + warp % 4 * WARP_ROWS;
        if constexpr (STORE_STAGED) staged.store(values, filled, c, c_map, warp_top, left - filled, work.batch);
        else c.store(values, top, left, thread_index() % 128);
      }
    }
    if (STORE_TMA && elect_one()) tma_store_wait<0>();
  }
  // A block's shared memory must outlive its partners' arrivals and reads.
  sync_warp();
  if (CLUSTER > 1) sync_cluster();
}
