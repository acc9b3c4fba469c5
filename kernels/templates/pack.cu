// The pre-pass: copies an operand that the main kernel cannot load, or loads slowly, into aligned rows along K.
// A block moves PACK_ROWS rows of 16 chunks, each of 16 bytes.
constexpr int PACK_ROWS = 16 * PER_WORD, CHUNK_ELEMENTS = 4 * PER_WORD;

template <bool K_MAJOR, int VECTOR_BYTES>
DEVICE void pack_block(u32 block, u64 from, u64 pitch, u64 batch_pitch, u64 to, u64 to_pitch, int rows, int k) {
  const u32 across = cdiv(k, 16 * CHUNK_ELEMENTS), down = cdiv(rows, PACK_ROWS), batch = block / across / down;
  const int fast = thread_index() % 16, slow = thread_index() / 16;  // neighbouring lanes read neighbouring bytes
  const int first_row = block / across % down * PACK_ROWS + (K_MAJOR ? slow : fast) * PER_WORD;
  const int first_k = (block % across * 16 + (K_MAJOR ? fast : slow)) * CHUNK_ELEMENTS;
  if (first_row >= rows || first_k >= k) return;
  from += batch * batch_pitch;

  u32 chunks[PER_WORD][4] = {};
  if constexpr (K_MAJOR) {
#pragma unroll
    for (int row = 0; row < PER_WORD; ++row)
      load_masked<16, VECTOR_BYTES>(chunks[row], from + (first_row + row) * pitch + bytes_of(first_k),
                                    first_row + row < rows ? lesser(16, bytes_of(k - first_k)) : 0);
  } else {
#pragma unroll
    for (int i = 0; i < CHUNK_ELEMENTS; ++i) {
      u32 word;
      load_masked<4, VECTOR_BYTES>(&word, from + (first_k + i) * pitch + bytes_of(first_row),
                                   first_k + i < k ? lesser(4, bytes_of(rows - first_row)) : 0);
#pragma unroll
      for (int row = 0; row < PER_WORD; ++row)
        chunks[row][i / PER_WORD] |= (word >> row * ELEMENT_BITS & ~0u >> (32 - ELEMENT_BITS)) << i % PER_WORD * ELEMENT_BITS;
    }
  }
#pragma unroll
  for (int row = 0; row < PER_WORD; ++row)
    if (first_row + row < rows)
      write_global(to + (u64(batch) * rows + first_row + row) * to_pitch + bytes_of(first_k),
                   u32x4{chunks[row][0], chunks[row][1], chunks[row][2], chunks[row][3]});
}

// The first `a_blocks` blocks pack A, and the rest B.
KERNEL(pack, 256)(u64 a, u64 a_pitch, u64 a_batch_pitch, u64 b, u64 b_pitch, u64 b_batch_pitch,
                  u64 packed_a, u64 packed_b, u64 packed_pitch, int m, int n, int k, int a_blocks) {
  if (PACK_A && block_index() < a_blocks)
    pack_block<PACK_A_K_MAJOR, PACK_A_VECTOR_BYTES>(block_index(), a, a_pitch, a_batch_pitch, packed_a, packed_pitch, m, k);
  else if (PACK_B)
    pack_block<PACK_B_K_MAJOR, PACK_B_VECTOR_BYTES>(block_index() - a_blocks, b, b_pitch, b_batch_pitch, packed_b,
                                                    packed_pitch, n * B_PARTS, k);
}
