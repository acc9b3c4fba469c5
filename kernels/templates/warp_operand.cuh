// The way of A, or of B seen as [n,k], from global memory through shared memory to a warp's registers. Its tile lies in
// shared memory as it does in global memory: a line runs along K if K_MAJOR, and across K otherwise.
template <int EXTENT, int WARP_EXTENT, int FRAGMENT_EXTENT, class Map, bool K_MAJOR, int VECTOR_BYTES>
struct Operand {
  static constexpr int LINES = K_MAJOR ? EXTENT : TILE_K, LINE_BYTES = bytes_of(K_MAJOR ? TILE_K : EXTENT);
  static constexpr int BYTES = LINES * LINE_BYTES;
  static constexpr int FRAGMENTS = WARP_EXTENT / FRAGMENT_EXTENT, FRAGMENT_REGISTERS = Map::ELEMENTS / PER_WORD;
  static constexpr int REGISTERS = FRAGMENTS * FRAGMENT_REGISTERS, MATRICES = lesser(4, REGISTERS);
  // cp.async moves at least 4 bytes. Without it a tile waits in registers, 16 bytes to a thread and pass.
  static constexpr bool ASYNC = COPY_ASYNC && VECTOR_BYTES >= 4;
  static constexpr int COPY_BYTES = ASYNC ? VECTOR_BYTES : 16;
  static constexpr int THREADS_PER_LINE = LINE_BYTES / COPY_BYTES, LINES_PER_PASS = THREADS / THREADS_PER_LINE;
  static constexpr int PASSES = cdiv(LINES, LINES_PER_PASS);

  u64 next, pitch;             // this thread's first vector of the next K tile
  int lines_left, bytes_left;  // from there to the edges of the matrix
  u32 write_offset, read_offset;
  u32 staged[PASSES][4];

  // The XOR spreads eight lines' 16-byte chunks over all the banks. WMMA cannot follow it: it gets each fragment whole.
  static DEVICE u32 swizzled(u32 line, u32 byte) {
    constexpr int WIDTH = bytes_of(K_MAJOR ? MMA_K : FRAGMENT_EXTENT);
    if constexpr (OPAQUE) return (byte / WIDTH * LINES + line) * WIDTH + byte % WIDTH;
    return line * LINE_BYTES + (byte ^ line / greater(1, 128 / LINE_BYTES) % lesser(8, LINE_BYTES / 16) * 16);
  }

  // Where a lane's element lies, counted through a warp's fragments. `lines` moves on from there.
  static DEVICE u32 offset(int origin, int step, int lane, int element, int lines = 0) {
    const int outer = origin + element / Map::ELEMENTS * FRAGMENT_EXTENT + Map::row(lane, element % Map::ELEMENTS);
    const int k = step * MMA_K + Map::column(lane, element % Map::ELEMENTS);
    return K_MAJOR ? swizzled(outer + lines, bytes_of(k)) : swizzled(k + lines, bytes_of(outer));
  }

  // Sizes are powers of two, so an offset is the XOR of a per-thread part and a constant. Only the swizzled bits
  // can collide; adding the rest lets them become the instruction's immediate.
  static DEVICE u32 combined(u32 own, u32 constant) { return (own ^ (constant & 0x70)) + (constant & ~0x70); }

  static DEVICE bool copies() { return LINES >= LINES_PER_PASS || thread_index() < LINES * THREADS_PER_LINE; }

  DEVICE Operand(u64 matrix, u64 matrix_pitch, int origin, int size, int k_origin, int k, int warp) : pitch(matrix_pitch) {
    const u32 thread = thread_index(), lane = thread % LANES;
    const int line = thread / THREADS_PER_LINE, byte = thread % THREADS_PER_LINE * COPY_BYTES;
    const int first_line = (K_MAJOR ? origin : k_origin) + line;
    const int first_byte = bytes_of(K_MAJOR ? k_origin : origin) + byte;
    next = matrix + first_line * pitch + first_byte;
    lines_left = (K_MAJOR ? size : k) - first_line;
    bytes_left = bytes_of(K_MAJOR ? k : size) - first_byte;
    write_offset = swizzled(line, byte);
    // For ldmatrix, eight lanes address the rows of the 8x8 matrix that fills one register.
    read_offset = Map::LDMATRIX ? offset(warp * WARP_EXTENT, 0, 0, lane / 8 % MATRICES * PER_WORD, lane % 8)
                                : offset(warp * WARP_EXTENT, 0, lane, 0);
  }

  template <bool INSIDE>
  DEVICE void start_copies(u32 tile) {
    const int in_line = greater(0, lesser(bytes_left, COPY_BYTES));
    u64 from = next;
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass, from += LINES_PER_PASS * pitch) {
      const int line = pass * LINES_PER_PASS, valid_bytes = INSIDE ? COPY_BYTES : line < lines_left ? in_line : 0;
      if constexpr (ASYNC) copy_async<COPY_BYTES>(tile + combined(write_offset, swizzled(line, 0)), from, valid_bytes);
      else load_masked<16, VECTOR_BYTES>(staged[pass], from, valid_bytes);
    }
  }

  // Starts the copy of the next K tile. What lies outside the matrix becomes zero. Masking a load into registers
  // takes branches, so a thread whose share is all inside goes round them.
  DEVICE void fetch(u32 tile) {
    if (!copies()) return;
    if (!ASYNC && bytes_left >= COPY_BYTES && lines_left > (PASSES - 1) * LINES_PER_PASS) start_copies<true>(tile);
    else start_copies<false>(tile);
    next += K_MAJOR ? LINE_BYTES : LINES * pitch;
    if (K_MAJOR) bytes_left -= LINE_BYTES; else lines_left -= LINES;
  }

  // Ends a copy that goes through registers.
  DEVICE void deposit(u32 tile) const {
    if (ASYNC || !copies()) return;
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass)
      write_shared(tile + combined(write_offset, swizzled(pass * LINES_PER_PASS, 0)),
                   u32x4{staged[pass][0], staged[pass][1], staged[pass][2], staged[pass][3]});
  }

  // By the instruction's own load, by ldmatrix, or else by the widest plain loads that the lane map allows.
  DEVICE void read(u32* registers, u32 tile, int step) const {
    constexpr int AT_ONCE = OPAQUE ? Map::ELEMENTS : Map::LDMATRIX ? MATRICES * PER_WORD : Map::RUN;
#pragma unroll
    for (int element = 0; element < REGISTERS * PER_WORD; element += AT_ONCE) {
      const u32 from = tile + combined(read_offset, offset(0, step, 0, element));
      if constexpr (OPAQUE) {
        Map::load(&registers[element / PER_WORD], from);
      } else if constexpr (Map::LDMATRIX) {
        ldmatrix<MATRICES, !K_MAJOR>(&registers[element / PER_WORD], from);
      } else {
        auto piece = read_shared<Piece<bytes_of(Map::RUN)>>(from);
        if constexpr (Map::RUN * ELEMENT_BITS == 4)
          piece = piece >> Map::row(thread_index() % LANES, element % Map::ELEMENTS) % 2 * 4 & 15;
        if (element % PER_WORD == 0) registers[element / PER_WORD] = 0;
        place(registers, element * ELEMENT_BITS, piece);
      }
    }
  }
};
