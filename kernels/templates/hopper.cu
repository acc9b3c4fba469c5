// The hopper family: a persistent grid in which one producer thread feeds consumer warpgroups through TMA, and they
// multiply with wgmma. X gives the tile's rows and Y its columns: A and B, or with SWAP, B and A.
constexpr int TILE_GROUPS = WARPS_M / 4;  // the warpgroups that share one tile
constexpr int CONSUMER_GROUPS = PINGPONG ? 2 : TILE_GROUPS, PRODUCER_WARP = CONSUMER_GROUPS * 4;
constexpr int GROUP_ROWS = OUT_TILE_M / TILE_GROUPS, OUT_STRIPS = GROUP_ROWS / MMA_M, STRIPS = OUT_STRIPS * ROW_PARTS;
constexpr int STRIP_SUMS = TILE_N / 2, STRIP_REGISTERS = ACC_F16 ? STRIP_SUMS / 2 : STRIP_SUMS;
constexpr int ELEMENT_BYTES = bytes_of(1);
constexpr int CLUSTER = CLUSTER_M * CLUSTER_N;
constexpr int STAGE_BYTES = (TILE_M + TILE_N) * TILE_K * ELEMENT_BYTES;
constexpr int STORE_COLUMNS = STORE_SWIZZLE / 2;  // taken through the epilogue at a time: more would spill a bias
constexpr int WARP_ROWS = 16, STORE_BYTES = WARP_ROWS * STORE_SWIZZLE;  // one staging buffer; each warp has two
constexpr int STAGING_OFFSET = STAGES * STAGE_BYTES;
constexpr int BARRIER_OFFSET = STAGING_OFFSET + (STORE_STAGED ? CONSUMER_GROUPS * 4 * 2 * STORE_BYTES : 0);
static_assert(BARRIER_OFFSET + STAGES * 16 == SHARED_BYTES, "the launch plan must agree with this layout");

// A K-major tile is one slab of 128-byte rows for each part. Otherwise a slab is TILE_K lines of SWIZZLE bytes.
// SHARERS blocks need the same tile: each loads a share of its lines and multicasts it.
template <int EXTENT, int PARTS, bool K_MAJOR, int SWIZZLE, int SHARERS>
struct Operand {
  static constexpr int BYTES = EXTENT * TILE_K * ELEMENT_BYTES;
  static constexpr int PART_EXTENT = EXTENT / PARTS, SLAB_EXTENT = K_MAJOR ? PART_EXTENT : SWIZZLE / ELEMENT_BYTES;
  static constexpr int SLAB_BYTES = SLAB_EXTENT * TILE_K * ELEMENT_BYTES;
  static constexpr int OWN_LINES = (K_MAJOR ? PART_EXTENT : TILE_K) / SHARERS;

  static DEVICE void load(u32 tile, const TensorMap& map, int origin, int size, int k, int batch, u32 full, int share,
                          u16 blocks) {
#pragma unroll
    for (int slab = 0; slab < EXTENT / SLAB_EXTENT; ++slab) {
      const u32 to = tile + slab * SLAB_BYTES + share * OWN_LINES * SWIZZLE;
      const int outer = origin + slab * SLAB_EXTENT % PART_EXTENT + slab * SLAB_EXTENT / PART_EXTENT * size;
      const int column = K_MAJOR ? k : outer, row = (K_MAJOR ? outer : k) + share * OWN_LINES;
      if (SHARERS == 1) tma_load(to, map, column, row, batch, full);
      else tma_multicast(to, map, column, row, batch, full, blocks);
    }
  }

  // The fields count 16-byte units: the start, the distance between slabs, and that between groups of eight lines.
  static DEVICE u64 descriptor(u32 start) {
    constexpr u64 LEADING = K_MAJOR ? 16 : SLAB_BYTES, STRIDE = 8 * SWIZZLE;
    constexpr u64 MODE = SWIZZLE == 128 ? 1 : SWIZZLE == 64 ? 2 : 3;
    return (start & 0x3FFFF) / 16 | LEADING / 16 << 16 | STRIDE / 16 << 32 | MODE << 62;
  }

  // What to add to a descriptor to reach a row that is a multiple of 64, at one step of K.
  static DEVICE constexpr int advance(int row, int step) {
    return (row * TILE_K * ELEMENT_BYTES + step * MMA_K * (K_MAJOR ? ELEMENT_BYTES : SWIZZLE)) / 16;
  }
};
using X = Operand<TILE_M, ROW_PARTS, X_K_MAJOR, X_SWIZZLE, CLUSTER_N>;
using Y = Operand<TILE_N, COLUMN_PARTS, Y_K_MAJOR, Y_SWIZZLE, CLUSTER_M>;
using Order = TileOrder<OUT_TILE_M * CLUSTER_M, OUT_TILE_N * CLUSTER_N>;

// An operand in global memory. `batch_step` is 0 where one matrix serves the whole batch.
struct Source { const TensorMap& map; int size, batch_step; };

// A position in the ring of stages. TMA completes a stage's `full` barrier; the consumers complete its `empty` one.
struct Ring {
  u32 shared, stage = 0, parity = 0;

  DEVICE u32 tile() const { return shared + stage * STAGE_BYTES; }
  DEVICE u32 full() const { return shared + BARRIER_OFFSET + stage * 16; }
  DEVICE u32 empty() const { return full() + 8; }
  DEVICE void step() {
    if (++stage == STAGES) stage = 0, parity ^= 1;
  }
  DEVICE void skip(u32 count) {
    parity ^= (stage + count) / STAGES % 2;
    stage = (stage + count) % STAGES;
  }
};

DEVICE int cluster_rank() { return u32(block_index()) % CLUSTER; }
DEVICE u32 cluster_index() { return u32(block_index()) / CLUSTER; }
DEVICE u32 cluster_count() { return u32(block_count()) / CLUSTER; }

// This block's tile within its cluster's. It may lie wholly outside the matrix: its loads then feed its partners.
DEVICE Work own_part(Work work) {
  work.row += cluster_rank() % CLUSTER_M * OUT_TILE_M;
  work.column += cluster_rank() / CLUSTER_M * OUT_TILE_N;
  work.tile = work.tile * CLUSTER + cluster_rank();
  return work;
}

DEVICE void produce(Ring ring, const Order& order, Source x, Source y) {
  const int rank_m = cluster_rank() % CLUSTER_M, rank_n = cluster_rank() / CLUSTER_M;
  constexpr int FIRST_COLUMN = (1 << CLUSTER_M) - 1, FIRST_ROW = ((1 << CLUSTER) - 1) / FIRST_COLUMN;
  const u16 same_rows = FIRST_ROW << rank_m, same_columns = FIRST_COLUMN << rank_n * CLUSTER_M;
  for (u32 index = cluster_index(); index < order.count; index += cluster_count()) {
    const Work work = own_part(order[index]);
#pragma unroll 1
    for (int k_tile = 0; k_tile < work.k_tiles; ++k_tile, ring.step()) {
      const int k = (work.first_k_tile + k_tile) * TILE_K;
      mbarrier_wait(ring.empty(), ring.parity ^ 1);
      mbarrier_arrive_expecting(ring.full(), STAGE_BYTES);
      X::load(ring.tile(), x.map, work.row, x.size, k, work.batch * x.batch_step, ring.full(), rank_n, same_rows);
      Y::load(ring.tile() + X::BYTES, y.map, work.column, y.size, k, work.batch * y.batch_step, ring.full(), rank_m,
              same_columns);
    }
  }
}

// Every producer of the cluster may write this block's stage, so each must hear that this warp has left it.
DEVICE void release(u32 empty) {
  const int lane = thread_index() % 32;
  if (lane >= CLUSTER) return;
  if (CLUSTER == 1) mbarrier_arrive(empty); else mbarrier_arrive_in_block(empty, lane);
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

// Each warp stages its own 16 rows and stores them itself, so the epilogue needs no barrier between warps.
struct StagedStore {
  u32 buffers, turn = 0;

  static DEVICE u32 swizzled(u32 row, u32 column) {
    const u32 offset = row * STORE_SWIZZLE + column * OUT_BYTES;
    return offset ^ offset / 128 % (STORE_SWIZZLE / 16) * 16;
  }

  // For rows of C that TMA cannot address: neighbouring lanes write neighbouring elements, so stores fill whole sectors.
  static DEVICE void write_rows(u32 buffer, const Output& c, int top, int left) {
    const int lane = thread_index() % 32;
#pragma unroll 8
    for (int first = 0; first < WARP_ROWS * STORE_COLUMNS; first += 32) {
      const int row = u32(first + lane) / STORE_COLUMNS, column = u32(first + lane) % STORE_COLUMNS;
      const u16 code = read_shared<u16>(buffer + swizzled(row, column));
      if (row < c.rows - top && column < c.columns - left)
        write_global(c.address + (top + row) * c.pitch + (left + column) * OUT_BYTES, code);
    }
  }

  DEVICE void store(const Value* values, const Output& c, const TensorMap& c_map, int top, int left, int batch) {
    // One stmatrix takes two fragments: eight lanes address the rows of each pair of accumulators.
    const int lane = thread_index() % 32, element = lane / 8 * 2;
    const u32 row = value_row(element) + lane % 8, column = value_column(element), buffer = buffers + turn * STORE_BYTES;
    turn ^= 1;
    if (STORE_TMA && elect_one()) tma_store_wait<1>();
    sync_warp();
#pragma unroll
    for (int piece = 0; piece < STORE_COLUMNS; piece += 16) {
      u32 pairs[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) pairs[i] = pack_output(values[piece / 2 + 2 * i], values[piece / 2 + 2 * i + 1]);
      stmatrix_x4(buffer + swizzled(row, column + piece), pairs);
    }
    if constexpr (STORE_TMA) fence_async_proxy();
    sync_warp();
    if constexpr (!STORE_TMA) {
      write_rows(buffer, c, top, left);
    } else if (elect_one()) {
      tma_store(c_map, left, top, batch, buffer);
      tma_store_commit();
    }
  }
};

KERNEL(matmul, THREADS)(GRID_CONSTANT TensorMap x, GRID_CONSTANT TensorMap y, GRID_CONSTANT TensorMap c_map,
                        int x_batch_step, int y_batch_step,
                        u64 c_address, u64 c_pitch, u64 c_batch_pitch, u64 bias, u64 a_scale, u64 b_scale,
                        u32 a_scale_batch_pitch, u32 b_scale_batch_pitch, float alpha, float beta,
                        int rows, int columns, int k, int batch, int splits, int band, u64 partials, u64 counters) {
  const int warp = from_lane_zero(thread_index() / 32);  // the shuffle tells the compiler that the warp agrees
  Ring ring{shared_base()};
  if (warp == PRODUCER_WARP && elect_one()) {
    prefetch_tensor_map(x);
    prefetch_tensor_map(y);
    for (Ring each = ring; each.parity == 0; each.step()) {
      mbarrier_init(each.full(), 1);
      mbarrier_init(each.empty(), WARPS_M * CLUSTER);
    }
    fence_mbarrier_init();
    fence_async_proxy();
  }
  sync_warp();
  if (CLUSTER > 1) sync_cluster(); else sync_block();
  const Order order(rows, columns, k, batch, splits, band);

  // Programmatic dependent launch: the set-up above overlaps the previous kernel, and no global access does.
  wait_for_previous_grid();
  let_next_grid_start();

  if (warp >= PRODUCER_WARP) {
    if constexpr (REBALANCE) lower_registers<40>();
    if (warp == PRODUCER_WARP && elect_one()) produce(ring, order, {x, rows, x_batch_step}, {y, columns, y_batch_step});
  } else {
    if constexpr (REBALANCE) raise_registers<232>();
    const int group = warp / 4, group_row = group % TILE_GROUPS * GROUP_ROWS;
    StagedStore staged{ring.shared + STAGING_OFFSET + warp * 2 * STORE_BYTES};
    Register acc[STRIPS][STRIP_REGISTERS];
    for (u32 index = cluster_index(), turn = 0; index < order.count; index += cluster_count(), ++turn) {
      const Work work = own_part(order[index]);

      // Ping-pong: the groups take alternate tiles, and hand the tensor cores over through barriers 1 and 2. That
      // order also keeps a group from waiting on a parity that the ring has yet to reach.
      if (PINGPONG && turn % 2 != group) {
        ring.skip(work.k_tiles);
        continue;
      }
      if (PINGPONG && turn > 0) named_barrier_sync(1 + group, 256);
      Sum sums[STRIPS][STRIP_SUMS] = {};
      const u32 in_use = multiply(sums, acc, ring, work.k_tiles, group_row);
      if (PINGPONG && index + cluster_count() < order.count) named_barrier_arrive(2 - group, 256);
      if constexpr (!PROMOTE) drain(sums, acc, in_use);

      const u64 slot = u64(work.tile) * WARPS_M + warp % WARPS_M;
      if (SPLIT_K && !reduce_split_k(sums, partials, counters, slot, work.split, splits)) continue;
      const Output c{c_address + work.batch * c_batch_pitch, c_pitch, bias, a_scale + u64(work.batch) * a_scale_batch_pitch,
                     b_scale + u64(work.batch) * b_scale_batch_pitch, alpha, beta, rows, columns};
#pragma unroll
      for (int at = 0; at < OUT_STRIPS * OUT_TILE_N; at += STORE_COLUMNS) {
        const int strip = at / OUT_TILE_N, first = at % OUT_TILE_N;
        const int top = work.row + group_row + strip * MMA_M, left = work.column + first;
        Value values[STORE_COLUMNS / 2];
        c.finish(values, sums, strip, first / 2, top, left, thread_index() % 128);
        if constexpr (STORE_STAGED) staged.store(values, c, c_map, top + warp % 4 * WARP_ROWS, left, work.batch);
        else c.store(values, top, left, thread_index() % 128);
      }
    }
    if (STORE_TMA && elect_one()) tma_store_wait<0>();
  }
  // A block's shared memory must outlive the arrivals that its partners send to it.
  sync_warp();
  if (CLUSTER > 1) sync_cluster();
}
