// The warp family: one block per tile, a multi-stage cp.async pipeline, ldmatrix and mma.sync.
constexpr int WARPS = WARPS_M * WARPS_N;
constexpr int WARP_M = TILE_M / WARPS_M, WARP_N = TILE_N / WARPS_N, K_STEPS = TILE_K / MMA_K;
constexpr int STRIPS = WARP_M / MMA_M, FRAGMENTS = WARP_N / FRAGMENT_N;
constexpr int STAGE_BYTES = (TILE_M + TILE_N) * TILE_K * ELEMENT_BYTES;
static_assert(K_STEPS % 2 == 0, "the register buffers alternate, and each tile starts on the first");

// A, or B seen as [n,k]. Its tile lies in shared memory as it does in global memory: a line runs along K if K_MAJOR,
// and across K otherwise.
template <int EXTENT, int WARP_EXTENT, int FRAGMENT_EXTENT, class Map, bool K_MAJOR, int VECTOR_BYTES>
struct Operand {
  static constexpr int LINES = K_MAJOR ? EXTENT : TILE_K, LINE_BYTES = (K_MAJOR ? TILE_K : EXTENT) * ELEMENT_BYTES;
  static constexpr int BYTES = LINES * LINE_BYTES;
  static constexpr int PER_REGISTER = 4 / ELEMENT_BYTES, FRAGMENT_REGISTERS = Map::ELEMENTS / PER_REGISTER;
  static constexpr int REGISTERS = WARP_EXTENT / FRAGMENT_EXTENT * FRAGMENT_REGISTERS;
  // cp.async moves at least 4 bytes. Less aligned rows go through registers, 16 bytes to a thread.
  static constexpr int COPY_BYTES = VECTOR_BYTES < 4 ? 16 : VECTOR_BYTES;
  static constexpr int THREADS_PER_LINE = LINE_BYTES / COPY_BYTES, LINES_PER_PASS = THREADS / THREADS_PER_LINE;
  static_assert(REGISTERS % 4 == 0 && LINES_PER_PASS > 0);

  u64 next, pitch;       // this thread's first vector of the next K tile
  int lines_left, bytes_left;  // from there to the edges of the matrix
  u32 write_offset, read_offset;

  // The XOR spreads the eight 16-byte rows of an ldmatrix over all the banks.
  static DEVICE u32 swizzled(u32 line, u32 byte) {
    return line * LINE_BYTES + (byte ^ line / greater(1, 128 / LINE_BYTES) % lesser(8, LINE_BYTES / 16) * 16);
  }

  // Where one row of the 8x8 matrix that fills a register lies.
  static DEVICE u32 matrix_row(int origin, int step, int reg, int row) {
    const int element = reg % FRAGMENT_REGISTERS * PER_REGISTER;
    const int outer = origin + reg / FRAGMENT_REGISTERS * FRAGMENT_EXTENT + Map::row(0, element);
    const int k = step * MMA_K + Map::column(0, element);
    return K_MAJOR ? swizzled(outer + row, k * ELEMENT_BYTES) : swizzled(k + row, outer * ELEMENT_BYTES);
  }

  // Sizes are powers of two, so an offset is the XOR of a per-thread part and a constant. Only the swizzled bits
  // can collide; adding the rest lets them become the instruction's immediate.
  static DEVICE u32 combined(u32 own, u32 constant) { return (own ^ (constant & 0x70)) + (constant & ~0x70); }

  DEVICE Operand(u64 matrix, u64 matrix_pitch, int origin, int size, int k_origin, int k, int warp) : pitch(matrix_pitch) {
    const u32 thread = thread_index(), lane = thread % 32;
    const int line = thread / THREADS_PER_LINE, byte = thread % THREADS_PER_LINE * COPY_BYTES;
    const int first_line = (K_MAJOR ? origin : k_origin) + line;
    const int first_byte = (K_MAJOR ? k_origin : origin) * ELEMENT_BYTES + byte;
    next = matrix + first_line * pitch + first_byte;
    lines_left = (K_MAJOR ? size : k) - first_line;
    bytes_left = (K_MAJOR ? k : size) * ELEMENT_BYTES - first_byte;
    write_offset = swizzled(line, byte);
    read_offset = matrix_row(warp * WARP_EXTENT, 0, lane / 8, lane % 8);
  }

  // Starts the copy of the next K tile. What lies outside the matrix becomes zero.
  DEVICE void fetch(u32 tile) {
    const int in_line = greater(0, lesser(bytes_left, COPY_BYTES));
    u64 from = next;
#pragma unroll
    for (int line = 0; line < LINES; line += LINES_PER_PASS, from += LINES_PER_PASS * pitch) {
      if (LINES < LINES_PER_PASS && thread_index() >= LINES * THREADS_PER_LINE) break;
      const u32 to = tile + combined(write_offset, swizzled(line, 0));
      const int valid_bytes = line < lines_left ? in_line : 0;
      if constexpr (VECTOR_BYTES >= 4) {
        copy_async<COPY_BYTES>(to, from, valid_bytes);
      } else {
        u32 words[4] = {};
#pragma unroll
        for (int i = 0; i < 8; ++i)
          if (2 * i < valid_bytes) words[i / 2] |= u32(load_u16(from + 2 * i)) << i % 2 * 16;
        store_shared_u32x4(to, words);
      }
    }
    next += K_MAJOR ? LINE_BYTES : LINES * pitch;
    if (K_MAJOR) bytes_left -= LINE_BYTES; else lines_left -= LINES;
  }

  DEVICE void read(u32 (&registers)[REGISTERS], u32 tile, int step) const {
#pragma unroll
    for (int reg = 0; reg < REGISTERS; reg += 4)
      ldmatrix_x4<!K_MAJOR>(&registers[reg], tile + combined(read_offset, matrix_row(0, step, reg, 0)));
  }
};
using A = Operand<TILE_M, WARP_M, MMA_M, MapA, A_K_MAJOR, A_VECTOR_BYTES>;
using B = Operand<TILE_N, WARP_N, FRAGMENT_N, MapB, B_K_MAJOR, B_VECTOR_BYTES>;

KERNEL(THREADS)
matmul(u64 a_address, u64 a_pitch, u64 a_batch_pitch, u64 b_address, u64 b_pitch, u64 b_batch_pitch,
       u64 c_address, u64 c_pitch, u64 c_batch_pitch, u64 partials, u64 counters,
       int m, int n, int k, int batch, int splits, int band) {
  const u32 shared = shared_base();
  const int warp = thread_index() / 32, warp_row = warp % WARPS_M, warp_column = warp / WARPS_M;
  const Work work = TileOrder<TILE_M, TILE_N>(m, n, k, batch, splits, band)[block_index()];
  const int k_origin = work.first_k_tile * TILE_K;
  A a(a_address + work.batch * a_batch_pitch, a_pitch, work.row, m, k_origin, k, warp_row);
  B b(b_address + work.batch * b_batch_pitch, b_pitch, work.column, n, k_origin, k, warp_column);

  // Every K tile commits a group, even past the end, so that the waits can count groups.
  auto fetch = [&](int k_tile, u32 stage) {
    if (k_tile < work.k_tiles) {
      a.fetch(stage);
      b.fetch(stage + A::BYTES);
    }
    copy_async_commit();
  };
  auto await_next_tile = [] {
    copy_async_wait<STAGES - 2>();
    sync_block();
  };
  u32 a_registers[2][A::REGISTERS], b_registers[2][B::REGISTERS];
  auto read = [&](u32 stage, int step) {
    a.read(a_registers[step % 2], stage, step);
    b.read(b_registers[step % 2], stage + A::BYTES, step);
  };

#pragma unroll
  for (int k_tile = 0; k_tile < STAGES - 1; ++k_tile) fetch(k_tile, shared + k_tile * STAGE_BYTES);
  const u32 last_stage = shared + (STAGES - 1) * STAGE_BYTES;
  u32 reading = shared, vacant = last_stage;
  await_next_tile();
  read(reading, 0);

  // Each step reads the next step's fragments before it multiplies its own. The barrier therefore comes one step
  // early, and also tells that every warp has read the stage that the next tile refills.
  float acc[STRIPS][FRAGMENTS * MapC::ELEMENTS] = {};
#pragma unroll 1
  for (int k_tile = 0; k_tile < work.k_tiles; ++k_tile) {
#pragma unroll
    for (int step = 0; step < K_STEPS; ++step) {
      if (step == K_STEPS - 1) {
        await_next_tile();
        vacant = reading;
        reading = reading == last_stage ? shared : reading + STAGE_BYTES;
      }
      read(reading, (step + 1) % K_STEPS);
      if (step == 0) fetch(k_tile + STAGES - 1, vacant);
#pragma unroll
      for (int strip = 0; strip < STRIPS; ++strip)
#pragma unroll
        for (int fragment = 0; fragment < FRAGMENTS; ++fragment)
          mma(&acc[strip][fragment * MapC::ELEMENTS], &a_registers[step % 2][strip * A::FRAGMENT_REGISTERS],
              &b_registers[step % 2][fragment * B::FRAGMENT_REGISTERS]);
    }
  }

  if (SPLIT_K && !reduce_split_k(acc, partials, counters, u64(work.tile) * WARPS + warp, work.split, splits)) return;
  const Output c{c_address + work.batch * c_batch_pitch, c_pitch, m, n};
#pragma unroll
  for (int strip = 0; strip < STRIPS; ++strip)
    c.store(acc[strip], work.row + warp_row * WARP_M + strip * MMA_M, work.column + warp_column * WARP_N,
            thread_index() % 32);
}
