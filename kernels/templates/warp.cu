// The warp family: one block per tile, and one pipelined main loop for mma.sync, WMMA, MFMA and AMD's WMMA.
constexpr int WARPS = WARPS_M * WARPS_N;
constexpr int WARP_M = TILE_M / WARPS_M, WARP_N = OUT_TILE_N / WARPS_N, K_STEPS = TILE_K / MMA_K;
constexpr int STAGE_BYTES = (TILE_M + TILE_N) * bytes_of(TILE_K);
static_assert(K_STEPS % 2 == 0, "the register buffers alternate, and each tile starts on the first");

using A = Operand<TILE_M, WARP_M, MMA_M, MapA, A_K_MAJOR, A_VECTOR_BYTES>;
using B = Operand<OUT_TILE_N, WARP_N, FRAGMENT_N, MapB, B_K_MAJOR, B_VECTOR_BYTES>;
constexpr int STRIPS = A::FRAGMENTS, FRAGMENTS = B_PARTS * B::FRAGMENTS;
constexpr int ACC_REGISTERS = ACC_F16 ? MapC::ELEMENTS * ACC_STRIDE / 2 : MapC::ELEMENTS;

// Only WMMA knows which lane holds which accumulator. A trip through shared memory leaves them as `Map` says.
template <class Map>
DEVICE void arrange(Register* fragment, u32 buffer) {
  if constexpr (OPAQUE) {
    constexpr int BYTES = ACC_F16 ? 2 : 4;
    const int lane = thread_index() % LANES;
    Map::store(buffer, fragment);
    sync_warp();
#pragma unroll
    for (int i = 0; i < Map::ELEMENTS; i += 4 / BYTES)
      fragment[i * BYTES / 4] = read_shared<Register>(buffer + (Map::row(lane, i) * FRAGMENT_N + Map::column(lane, i)) * BYTES);
    sync_warp();
  }
}

KERNEL(matmul, THREADS)(u64 a_address, u64 a_pitch, u64 a_batch_pitch, u64 b_address, u64 b_pitch, u64 b_batch_pitch,
                        u64 c_address, u64 c_pitch, u64 c_batch_pitch, u64 bias, u64 a_scale, u64 b_scale,
                        u32 a_scale_batch_pitch, u32 b_scale_batch_pitch, float alpha, float beta,
                        int m, int n, int k, int batch, int splits, int band, u64 partials, u64 counters) {
  const u32 shared = shared_base();
  const int warp = thread_index() / LANES, warp_row = warp % WARPS_M, warp_column = warp / WARPS_M;
  const Work work = TileOrder<TILE_M, OUT_TILE_N>(m, n, k, batch, splits, band)[block_index()];
  const int k_origin = work.first_k_tile * TILE_K;
  b_address += work.batch * b_batch_pitch;
  A a(a_address + work.batch * a_batch_pitch, a_pitch, work.row, m, k_origin, k, warp_row);
  B b(b_address, b_pitch, work.column, n, k_origin, k, warp_column);
  B up(b_address + (B_K_MAJOR ? n * b_pitch : bytes_of(n)), b_pitch, work.column, n, k_origin, k, warp_column);

  u32 a_registers[2][A::REGISTERS], b_registers[2][B_PARTS * B::REGISTERS];
  // Every K tile commits a group, even past the end, so that the waits can count groups.
  auto fetch = [&](int k_tile, u32 stage) {
    if (k_tile < work.k_tiles) {
      a.fetch(stage);
      b.fetch(stage + A::BYTES);
      if constexpr (B_PARTS == 2) up.fetch(stage + A::BYTES + B::BYTES);
    }
    if constexpr (COPY_ASYNC) copy_async_commit();
  };
  auto deposit = [&](int k_tile, u32 stage) {
    if (k_tile >= work.k_tiles) return;
    a.deposit(stage);
    b.deposit(stage + A::BYTES);
    if constexpr (B_PARTS == 2) up.deposit(stage + A::BYTES + B::BYTES);
  };
  auto await_next_tile = [] {
    if constexpr (COPY_ASYNC) copy_async_wait<STAGES - 2>();
    sync_block();
  };
  auto read = [&](u32 stage, int step) {
    a.read(a_registers[step % 2], stage, step);
    b.read(b_registers[step % 2], stage + A::BYTES, step);
    if constexpr (B_PARTS == 2) up.read(b_registers[step % 2] + B::REGISTERS, stage + A::BYTES + B::BYTES, step);
  };

#pragma unroll
  for (int k_tile = 0; k_tile < STAGES - 1; ++k_tile) {
    fetch(k_tile, shared + k_tile * STAGE_BYTES);
    deposit(k_tile, shared + k_tile * STAGE_BYTES);
  }
  const u32 last_stage = shared + (STAGES - 1) * STAGE_BYTES;
  u32 reading = shared, vacant = last_stage;
  await_next_tile();
  read(reading, 0);

  // Each step reads the next step's fragments before it multiplies its own. The barrier therefore comes one step
  // early, and also tells that every warp has read the stage that the next tile refills.
  Register acc[STRIPS][FRAGMENTS * ACC_REGISTERS] = {};
  Sum sums[STRIPS][FRAGMENTS * MapC::ELEMENTS] = {};
#pragma unroll 1
  for (int k_tile = 0; k_tile < work.k_tiles; ++k_tile) {
#pragma unroll
    for (int step = 0; step < K_STEPS; ++step) {
      if (step == K_STEPS - 1) {
        deposit(k_tile + STAGES - 1, vacant);
        await_next_tile();
        vacant = reading;
        reading = reading == last_stage ? shared : reading + STAGE_BYTES;
      }
      read(reading, (step + 1) % K_STEPS);
      if (step == 0) fetch(k_tile + STAGES - 1, vacant);
#pragma unroll
      for (int i = 0; i < STRIPS * FRAGMENTS; ++i) {
        Register* d = &acc[i / FRAGMENTS][i % FRAGMENTS * ACC_REGISTERS];
#pragma unroll
        for (int r = 0; r < (PROMOTE && step == 0 ? ACC_REGISTERS : 0); ++r) d[r] = 0;
        mma(d, &a_registers[step % 2][i / FRAGMENTS * A::FRAGMENT_REGISTERS],
            &b_registers[step % 2][i % FRAGMENTS * B::FRAGMENT_REGISTERS]);
      }
    }
    if constexpr (PROMOTE) collect(sums, acc);
  }
#pragma unroll
  for (int i = 0; i < STRIPS * FRAGMENTS; ++i)
    arrange<MapC>(&acc[i / FRAGMENTS][i % FRAGMENTS * ACC_REGISTERS], shared + warp * MMA_M * FRAGMENT_N * 4);
  if constexpr (!PROMOTE) collect(sums, acc);

  if constexpr (SPLIT_K) {
    constexpr int SUMS = STRIPS * FRAGMENTS * MapC::ELEMENTS;
    const WorkspaceSlices<WARPS, SUMS> slices(partials, counters, work, warp);
    if (!slices.meet(sums)) return;
    add_slices<SUMS>(sums, 0, slices);
  }
  const Output c{c_address + work.batch * c_batch_pitch, c_pitch, bias, a_scale + u64(work.batch) * a_scale_batch_pitch,
                 b_scale + u64(work.batch) * b_scale_batch_pitch, alpha, beta, m, n};
#pragma unroll
  for (int strip = 0; strip < STRIPS; ++strip) {
    const int top = work.row + warp_row * WARP_M + strip * MMA_M, left = work.column + warp_column * WARP_N;
    Value values[B::FRAGMENTS * MapC::ELEMENTS];
    c.finish(values, sums, strip, 0, top, left, thread_index() % LANES);
    c.store(values, top, left, thread_index() % LANES);
  }
}
