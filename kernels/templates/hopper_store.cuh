// The columns taken through the epilogue at a time. With the most sums, few registers are left for its operands.
constexpr int PIECE_COLUMNS = SUMS > 160 && (BIAS || SCALE || BETA) ? 16 : STORE_COLUMNS;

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

  static DEVICE void stage(u32 buffer, const Value* values, int first) {
    const int lane = thread_index() % 32;
    if constexpr (OUT_BYTES == 4) {
#pragma unroll
      for (int i = 0; i < PIECE_COLUMNS / 2; i += 2) {
        const u32 row = MapC::row(lane, 0) + value_row(i), column = MapC::column(lane, 0) + value_column(i);
        write_shared(buffer + swizzled(row, column + first), u32x2{word_of(values[i]), word_of(values[i + 1])});
      }
    } else {
      // One stmatrix takes two fragments: eight lanes address the rows of each pair of accumulators.
      const u32 element = lane / 8 * 2, row = value_row(element) + lane % 8, column = value_column(element);
#pragma unroll
      for (int at = 0; at < PIECE_COLUMNS; at += 16) {
        u32 pairs[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) pairs[i] = pack_output(values[at / 2 + 2 * i], values[at / 2 + 2 * i + 1]);
        stmatrix_x4(buffer + swizzled(row, column + first + at), pairs);
      }
    }
  }

  // The piece starts `first` columns into a buffer, and the buffer at `left`.
  DEVICE void store(const Value* values, int first, const Output& c, const TensorMap& c_map, int top, int left, int batch) {
    const u32 buffer = buffers + turn * STORE_BYTES;
    if (first == 0) {
      if (STORE_TMA && elect_one()) tma_store_wait<1>();
      sync_warp();
    }
    stage(buffer, values, first);
    if (first + PIECE_COLUMNS < STORE_COLUMNS) return;
    turn ^= 1;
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
