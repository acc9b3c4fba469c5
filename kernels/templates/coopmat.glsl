// The coopmat family: one workgroup per tile, two stages of shared memory filled through registers, and one block of
// cooperative matrices for each subgroup. Matrices are reached by address, so no descriptor limits their size.
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_explicit_arithmetic_types : require
#extension GL_EXT_spirv_intrinsics : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require

#if NV_DIALECT
#extension GL_NV_cooperative_matrix : require
#extension GL_NV_integer_cooperative_matrix : require
#if INTEGER
#define MATRIX(type, bits, rows, columns, use) icoopmatNV<bits, gl_ScopeSubgroup, rows, columns>
#else
#define MATRIX(type, bits, rows, columns, use) fcoopmatNV<bits, gl_ScopeSubgroup, rows, columns>
#endif
#define LOAD(matrix, from, offset, stride, by_columns) coopMatLoadNV(matrix, from, offset, stride, by_columns != 0)
#define STORE(matrix, to, offset, stride) coopMatStoreNV(matrix, to, offset, stride, false)
#define MULTIPLY_ADD coopMatMulAddNV
#else
#extension GL_KHR_cooperative_matrix : require
#define MATRIX(type, bits, rows, columns, use) coopmat<type, gl_ScopeSubgroup, rows, columns, use>
#define LOAD(matrix, from, offset, stride, by_columns) coopMatLoad(matrix, from, offset, stride, by_columns)
#define STORE(matrix, to, offset, stride) coopMatStore(matrix, to, offset, stride, gl_CooperativeMatrixLayoutRowMajor)
#define MULTIPLY_ADD coopMatMulAdd
#endif

// RoundingModeRTE for 16-bit floats: without it a driver may round towards zero.
spirv_execution_mode(capabilities = [4467], 4462, 16);
layout(local_size_x = THREADS) in;

layout(push_constant) uniform Arguments {
  uint64_t a, a_pitch, a_batch_pitch, b, b_pitch, b_batch_pitch, c, c_pitch, c_batch_pitch, bias, a_scale, b_scale;
  uint a_scale_batch_pitch, b_scale_batch_pitch;
  float alpha, beta;
  int m, n, k, batch;
};
#define POINTER(name, type, bytes) layout(buffer_reference, buffer_reference_align = bytes) buffer name { type value; }
POINTER(At1, uint8_t, 1);
POINTER(At2, uint16_t, 2);
POINTER(At4, uint, 4);
POINTER(At8, uvec2, 8);
POINTER(At16, uvec4, 16);

#if INTEGER
#define Element int8_t
#define Accumulator int
#elif ACC_F16
#define Element float16_t
#define Accumulator float16_t
#else
#define Element float16_t
#define Accumulator float
#endif
#if ACC_F16
#define MatrixC MATRIX(Accumulator, 16, MMA_M, FRAGMENT_N, gl_MatrixUseAccumulator)
#else
#define MatrixC MATRIX(Accumulator, 32, MMA_M, FRAGMENT_N, gl_MatrixUseAccumulator)
#endif
#if OUT_INTEGER
#define Value int
#else
#define Value float
#endif
// A matrix load counts in array elements, so a chunk may be no longer than a fragment's line.
#if CHUNK_BYTES == 16
#define Chunk uvec4
#else
#define Chunk uvec2
#endif

const int ELEMENT_BYTES = ELEMENT_BITS / 8, PER_CHUNK = CHUNK_BYTES / ELEMENT_BYTES, WARPS = WARPS_M * WARPS_N;
const int OUT_TILE_N = TILE_N / B_PARTS, WARP_M = TILE_M / WARPS_M, WARP_N = OUT_TILE_N / WARPS_N;
const int STRIPS = WARP_M / MMA_M, FRAGMENTS = WARP_N / FRAGMENT_N, FRAGMENT_SIZE = MMA_M * FRAGMENT_N;

// How A, or one part of B seen as [n,k], lies in a stage: in lines as in global memory, each padded by one chunk so
// that they start in different banks.
struct Operand { bool k_major; int vector_bytes, lines, line_chunks; };
const Operand A = Operand(A_K_MAJOR != 0, A_VECTOR_BYTES, A_K_MAJOR != 0 ? TILE_M : TILE_K,
                          (A_K_MAJOR != 0 ? TILE_K : TILE_M) / PER_CHUNK);
const Operand B = Operand(B_K_MAJOR != 0, B_VECTOR_BYTES, B_K_MAJOR != 0 ? OUT_TILE_N : TILE_K,
                          (B_K_MAJOR != 0 ? TILE_K : OUT_TILE_N) / PER_CHUNK);
const int A_CHUNKS = A.lines * (A.line_chunks + 1), B_CHUNKS = B.lines * (B.line_chunks + 1);
const int STAGE_CHUNKS = A_CHUNKS + B_PARTS * B_CHUNKS;
const int A_PASSES = (A.lines * A.line_chunks + THREADS - 1) / THREADS;
const int B_PASSES = (B.lines * B.line_chunks + THREADS - 1) / THREADS;

shared Chunk stages[2 * STAGE_CHUNKS];
shared Accumulator results[WARPS * B_PARTS * FRAGMENT_SIZE];

// This thread's chunk of one pass over a tile. What lies outside the matrix is zero.
Chunk fetch(const Operand of, uint64_t matrix, uint64_t pitch, int origin, int size, int k_origin, int pass) {
  const int index = pass * THREADS + int(gl_LocalInvocationIndex);
  const int line = (of.k_major ? origin : k_origin) + index / of.line_chunks;
  const int first = (of.k_major ? k_origin : origin) + index % of.line_chunks * PER_CHUNK;
  const bool inside = index < of.lines * of.line_chunks && line < (of.k_major ? size : k);
  const int valid_bytes = inside ? clamp((of.k_major ? k : size) - first, 0, PER_CHUNK) * ELEMENT_BYTES : 0;
  const uint64_t from = matrix + uint64_t(line) * pitch + uint(first * ELEMENT_BYTES);
  uvec4 words = uvec4(0);
  if (of.vector_bytes >= 4 && valid_bytes == CHUNK_BYTES) {
    if (of.vector_bytes == 16 && CHUNK_BYTES == 16) words = At16(from).value;
    else if (of.vector_bytes >= 8) words = uvec4(At8(from).value, CHUNK_BYTES == 16 ? At8(from + 8).value : uvec2(0));
    else [[unroll]] for (int word = 0; word < CHUNK_BYTES / 4; ++word) words[word] = At4(from + 4 * word).value;
  } else {
    [[dont_unroll]] for (int at = 0; at < valid_bytes; at += ELEMENT_BYTES)
      words[at / 4] |= (ELEMENT_BYTES == 2 ? uint(At2(from + at).value) : uint(At1(from + at).value)) << at % 4 * 8;
  }
  return Chunk(words);
}

void deposit(const Operand of, int tile, int pass, Chunk chunk) {
  const int index = pass * THREADS + int(gl_LocalInvocationIndex);
  if (index < of.lines * of.line_chunks) stages[tile + index + index / of.line_chunks] = chunk;
}

int fragment_at(const Operand of, int tile, int outer, int depth) {
  return tile + (of.k_major ? outer : depth) * (of.line_chunks + 1) + (of.k_major ? depth : outer) / PER_CHUNK;
}

Value load_output(uint64_t from) {
  if (OUT_INTEGER != 0) return Value(int(At4(from).value));
  if (OUT_BYTES == 4) return Value(uintBitsToFloat(At4(from).value));
  const uint code = uint(At2(from).value);
  return Value(OUT_BF16 != 0 ? uintBitsToFloat(code << 16) : unpackHalf2x16(code).x);
}

void store_output(uint64_t to, Value value) {
  const uint bits = floatBitsToUint(float(value));
  if (OUT_BYTES == 4) At4(to).value = OUT_INTEGER != 0 ? uint(value) : bits;
  else if (OUT_BF16 == 0) At2(to).value = float16BitsToUint16(float16_t(value));
  else At2(to).value = uint16_t((bits & 0x7FFFFFFF) > 0x7F800000 ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

// The epilogue is C = activation(alpha * a_scale * b_scale * sum + bias + beta * C). SCALE is 1 for one number each,
// and 2 for one a row and one a column.
Value affine(Accumulator sum, uint matrix, uint row, uint column) {
  const uint step = SCALE == 2 ? 4 : 0;
  Value value = Value(sum);
  if (SCALE != 0)
    value = Value(value * uintBitsToFloat(At4(a_scale + uint64_t(matrix) * a_scale_batch_pitch + row * step).value)
                        * uintBitsToFloat(At4(b_scale + uint64_t(matrix) * b_scale_batch_pitch + column * step).value));
  if (ALPHA != 0) value *= Value(alpha);
  if (BIAS != 0) value += load_output(bias + column * OUT_BYTES);
  return value;
}

// ACTIVATION is 1 for ReLU, 2 for GELU in its tanh form, and 3 for SiLU. The clamp keeps exp finite.
Value activated(Value x) {
  if (ACTIVATION == 0) return x;
  if (ACTIVATION == 1) return x < 0 ? Value(0) : x;
  const float exponent = ACTIVATION == 3 ? -x : -1.59576912 * x * (1 + 0.044715 * x * x);
  return Value(x / (1 + exp(min(exponent, 80.0))));
}

void main() {
  // Tiles go down a band of tile rows, then across it. A grid's sides are short, so it is folded into two of them.
  const uint tiles_m = (m + TILE_M - 1) / TILE_M, tiles_n = (n + OUT_TILE_N - 1) / OUT_TILE_N;
  const uint tile = gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x;
  const uint matrix = tile / (tiles_m * tiles_n), in_matrix = tile % (tiles_m * tiles_n);
  if (matrix >= batch) return;
  const uint band_top = in_matrix / (BAND * tiles_n) * BAND, in_band = in_matrix - band_top * tiles_n;
  const uint height = min(BAND, tiles_m - band_top);
  const int top = int(band_top + in_band % height) * TILE_M, left = int(in_band / height) * OUT_TILE_N;
  const int warp = int(gl_SubgroupID), warp_top = warp % WARPS_M * WARP_M, warp_left = warp / WARPS_M * WARP_N;
  const uint64_t a_matrix = a + matrix * a_batch_pitch, b_matrix = b + matrix * b_batch_pitch;
  const uint64_t part_offset = B.k_major ? uint(n) * b_pitch : uint64_t(n * ELEMENT_BYTES);

  MatrixC acc[STRIPS][B_PARTS * FRAGMENTS];
  [[unroll]] for (int i = 0; i < STRIPS * B_PARTS * FRAGMENTS; ++i) acc[i % STRIPS][i / STRIPS] = MatrixC(Accumulator(0));

  // Each turn fetches one K tile into registers, multiplies the one before it, and then deposits.
  const int k_tiles = (k + TILE_K - 1) / TILE_K;
  [[dont_unroll]] for (int k_tile = 0; k_tile <= k_tiles; ++k_tile) {
    const int filling = k_tile % 2 * STAGE_CHUNKS, reading = STAGE_CHUNKS - filling;
    Chunk a_chunks[A_PASSES], b_chunks[B_PARTS * B_PASSES];
    [[unroll]] for (int i = 0; i < A_PASSES; ++i) a_chunks[i] = fetch(A, a_matrix, a_pitch, top, m, k_tile * TILE_K, i);
    [[unroll]] for (int i = 0; i < B_PARTS * B_PASSES; ++i)
      b_chunks[i] = fetch(B, b_matrix + uint(i / B_PASSES) * part_offset, b_pitch, left, n, k_tile * TILE_K, i % B_PASSES);
    if (k_tile > 0) {
      [[unroll]] for (int depth = 0; depth < TILE_K; depth += MMA_K) {
        MATRIX(Element, ELEMENT_BITS, MMA_M, MMA_K, gl_MatrixUseA) x[STRIPS];
        [[unroll]] for (int i = 0; i < STRIPS; ++i)
          LOAD(x[i], stages, fragment_at(A, reading, warp_top + i * MMA_M, depth), A.line_chunks + 1, (1 - A_K_MAJOR));
        [[unroll]] for (int j = 0; j < B_PARTS * FRAGMENTS; ++j) {
          MATRIX(Element, ELEMENT_BITS, MMA_K, FRAGMENT_N, gl_MatrixUseB) y;
          const int part = reading + A_CHUNKS + j / FRAGMENTS * B_CHUNKS;
          LOAD(y, stages, fragment_at(B, part, warp_left + j % FRAGMENTS * FRAGMENT_N, depth), B.line_chunks + 1, B_K_MAJOR);
          [[unroll]] for (int i = 0; i < STRIPS; ++i) acc[i][j] = MULTIPLY_ADD(x[i], y, acc[i][j]);
        }
      }
    }
    [[unroll]] for (int i = 0; i < A_PASSES; ++i) deposit(A, filling, i, a_chunks[i]);
    [[unroll]] for (int i = 0; i < B_PARTS * B_PASSES; ++i)
      deposit(B, filling + A_CHUNKS + i / B_PASSES * B_CHUNKS, i % B_PASSES, b_chunks[i]);
    barrier();
  }

  // Only the driver knows which lane holds which sum, so each fragment goes through shared memory.
  const int own = warp * B_PARTS * FRAGMENT_SIZE;
  [[unroll]] for (int fragment = 0; fragment < STRIPS * FRAGMENTS; ++fragment) {
    const int i = fragment / FRAGMENTS, j = fragment % FRAGMENTS;
    [[unroll]] for (int part = 0; part < B_PARTS; ++part)
      STORE(acc[i][j + part * FRAGMENTS], results, own + part * FRAGMENT_SIZE, FRAGMENT_N);
    subgroupBarrier();
    [[dont_unroll]] for (int at = int(gl_SubgroupInvocationID); at < FRAGMENT_SIZE; at += LANES) {
      const uint row = top + warp_top + i * MMA_M + at / FRAGMENT_N;
      const uint column = left + warp_left + j * FRAGMENT_N + at % FRAGMENT_N;
      if (row >= m || column >= n) continue;
      const uint64_t to = c + matrix * c_batch_pitch + row * c_pitch + column * OUT_BYTES;
      Value value = affine(results[own + at], matrix, row, column);
      if (BETA != 0 && beta != 0) value += Value(beta) * load_output(to);
      value = activated(value);
      if (B_PARTS == 2) value *= affine(results[own + (B_PARTS - 1) * FRAGMENT_SIZE + at], matrix, row, column + n);
      store_output(to, value);
    }
    subgroupBarrier();
  }
}
