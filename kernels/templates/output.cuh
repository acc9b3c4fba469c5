// The epilogue, C = activation(alpha * a_scale * b_scale * sum + bias + beta * C), and direct stores to C.
using Value = Either<OUT_INTEGER, int, float>;
enum { NO_ACTIVATION, RELU, GELU, SILU };
enum { NO_SCALE, TENSOR_SCALE, ROW_COLUMN_SCALE };

DEVICE u32 pack_output(float low, float high) { return OUT_BF16 ? pack_bf16(low, high) : pack_f16(low, high); }

DEVICE Value load_output(u64 from) {
  if constexpr (OUT_BYTES == 4) return read_global<Value>(from);
  else return OUT_BF16 ? as_float(u32(read_global<u16>(from)) << 16) : unpack_f16(read_global<u16>(from));
}

// GELU is its tanh form, which is x times a sigmoid, as SiLU is.
DEVICE Value activated(Value x) {
  if constexpr (ACTIVATION == NO_ACTIVATION) return x;
  if constexpr (ACTIVATION == RELU) return x < 0 ? 0 : x;
  return fast_divide(x, 1 + fast_exp(ACTIVATION == SILU ? -x : -1.59576912f * x * (1 + 0.044715f * x * x)));
}

// Where a lane's i-th value lies in its strip, from its first.
DEVICE int value_row(int i) { return MapC::row(0, i % MapC::ELEMENTS); }
DEVICE int value_column(int i) { return MapC::column(0, i % MapC::ELEMENTS) + i / MapC::ELEMENTS * FRAGMENT_N; }

// One matrix of C, in the kernel's own rows and columns: with SWAP, a row here is a column in memory. `lane` counts
// the threads that execute one instruction together.
struct Output {
  u64 address, pitch, bias, a_scale, b_scale;
  float alpha, beta;
  int rows, columns;

  // A place past the edge reads the edge's operands, and is never stored. Equal loads are left to the compiler.
  DEVICE Value affine(Sum sum, int row, int column, int part, bool add_c) const {
    row = lesser(row, rows - 1), column = lesser(column, columns - 1);
    const u32 m = SWAP ? column : row, n = SWAP ? row + part * rows : column + part * columns;
    Value value = sum;
    if constexpr (SCALE != NO_SCALE) {
      constexpr int STEP = SCALE == ROW_COLUMN_SCALE ? 4 : 0;
      value = value * read_global<float>(a_scale + m * STEP) * read_global<float>(b_scale + n * STEP);
    }
    if constexpr (ALPHA) value *= Value(alpha);
    if constexpr (BIAS) value += load_output(bias + n * OUT_BYTES);
    if (add_c) value += Value(beta) * load_output(address + m * pitch + n * OUT_BYTES);
    return value;
  }

  // The values of a strip's fragments, from its sum `first` on, which lies at `left`. The up half of a gated tile is
  // half the strips below, or half a strip to the right.
  template <int OUT_COUNT, int STRIPS, int COUNT>
  DEVICE void finish(Value (&values)[OUT_COUNT], const Sum (&sums)[STRIPS][COUNT], int strip, int first, int top,
                     int left, int lane) const {
    top += MapC::row(lane, 0), left += MapC::column(lane, 0);
    auto each_value = [&](bool add_c) {
#pragma unroll
      for (int i = 0; i < OUT_COUNT; ++i) {
        const int row = top + value_row(i), column = left + value_column(i), at = first + i;
        values[i] = activated(affine(sums[strip][at], row, column, 0, add_c));
        if constexpr (B_PARTS == 2)
          values[i] *= affine(SWAP ? sums[strip + STRIPS / 2][at] : sums[strip][at + COUNT / 2], row, column, 1, false);
      }
    };
    // With a beta of zero, C may hold anything and is not read.
    if (BETA && beta != 0) each_value(true); else each_value(false);
  }

  template <int COUNT>
  DEVICE void store(const Value (&values)[COUNT], int top, int left, int lane) const {
    const u64 row_stride = SWAP ? OUT_BYTES : pitch, column_stride = SWAP ? pitch : OUT_BYTES;
    top += MapC::row(lane, 0), left += MapC::column(lane, 0);
    const u64 corner = address + top * row_stride + left * column_stride;
#pragma unroll
    for (int i = 0; i < COUNT; i += STORE_PAIRS ? 2 : 1) {
      const int row = value_row(i), column = value_column(i);
      if (row >= rows - top || column >= columns - left) continue;
      const u64 to = corner + row * row_stride + column * column_stride;
      if constexpr (STORE_PAIRS && OUT_BYTES == 4) write_global(to, u32x2{word_of(values[i]), word_of(values[i + 1])});
      else if constexpr (STORE_PAIRS) write_global(to, pack_output(values[i], values[i + 1]));
      else if constexpr (OUT_BYTES == 4) write_global(to, values[i]);
      else write_global(to, u16(pack_output(values[i], 0)));
    }
  }
};
