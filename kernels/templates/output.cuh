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
  constexpr float SLOPE = -1.44269504f * (ACTIVATION == SILU ? 1 : 1.59576912f);  // with log2(e)
  return x * fast_reciprocal(1 + fast_exp2(x * (ACTIVATION == SILU ? SLOPE : SLOPE + SLOPE * 0.044715f * (x * x))));
}

// Where a lane's i-th value lies in its strip, from its first.
DEVICE int value_row(int i) { return MapC::row(0, i % MapC::ELEMENTS); }
DEVICE int value_column(int i) { return MapC::column(0, i % MapC::ELEMENTS) + i / MapC::ELEMENTS * FRAGMENT_N; }

// The first of a lane's values that lies in the same row as its i-th, or else in the same column.
DEVICE int first_in_line(int i, bool same_row) {
  int bits = same_row ? 0 : -MapC::ELEMENTS;
#pragma unroll
  for (int bit = 1; bit < MapC::ELEMENTS; bit *= 2) bits |= (same_row ? value_row(bit) : value_column(bit)) ? bit : 0;
  return i & bits;
}

// Each value's element of a vector that runs down the rows or along the columns. Each is loaded once, at a constant
// offset from the first value's. Those `room` or more further on lie past the edge, and are never stored.
template <bool DOWN, int BYTES, int COUNT, class Load>
DEVICE void gather(Value (&elements)[COUNT], u64 first, int room, Load load) {
#pragma unroll
  for (int i = 0; i < COUNT; ++i) {
    const int at = DOWN ? value_row(i) : value_column(i), earlier = first_in_line(i, DOWN);
    elements[i] = earlier < i ? elements[earlier] : at < room ? load(first + at * BYTES) : 0;
  }
}

// One matrix of C, in the kernel's own rows and columns: with SWAP, a row here is a column in memory. `lane` counts
// the threads that execute one instruction together.
struct Output {
  u64 address, pitch, bias, a_scale, b_scale;
  float alpha, beta;
  int rows, columns;

  // Visits the values that lie inside C, in steps of STEP, with their addresses. The first is at (top, left).
  template <int COUNT, int STEP, class Visit>
  DEVICE void each_inside(int top, int left, Visit visit) const {
    const u64 row_stride = SWAP ? OUT_BYTES : pitch, column_stride = SWAP ? pitch : OUT_BYTES;
    const u64 corner = address + top * row_stride + left * column_stride;
#pragma unroll
    for (int i = 0; i < COUNT; i += STEP) {
      const int row = value_row(i), column = value_column(i);
      if (row >= rows - top || column >= columns - left) continue;
      visit(i, corner + row * row_stride + column * column_stride);
    }
  }

  // All that comes before the activation, for the gate or the up half.
  template <int COUNT>
  DEVICE void affine(Value (&values)[COUNT], const Sum* sums, int top, int left, int part) const {
    const int m = SWAP ? left : top, n = SWAP ? top : left, m_size = SWAP ? columns : rows, n_size = SWAP ? rows : columns;
    const u64 b_column = n + part * n_size;
    Value a_scales[COUNT], b_scales[COUNT], biases[COUNT];
    if constexpr (SCALE == ROW_COLUMN_SCALE) {
      gather<!SWAP, 4>(a_scales, a_scale + u64(m) * 4, m_size - m, [](u64 from) { return read_global<float>(from); });
      gather<SWAP, 4>(b_scales, b_scale + b_column * 4, n_size - n, [](u64 from) { return read_global<float>(from); });
    }
    if constexpr (BIAS)
      gather<SWAP, OUT_BYTES>(biases, bias + b_column * OUT_BYTES, n_size - n, [](u64 from) { return load_output(from); });
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
      values[i] = sums[i];
      if constexpr (SCALE == TENSOR_SCALE) values[i] = values[i] * read_global<float>(a_scale) * read_global<float>(b_scale);
      if constexpr (SCALE == ROW_COLUMN_SCALE) values[i] = values[i] * a_scales[i] * b_scales[i];
      if constexpr (ALPHA) values[i] *= Value(alpha);
      if constexpr (BIAS) values[i] += biases[i];
    }
    // With a beta of zero, C may hold anything and is not read.
    if (BETA && beta != 0)
      each_inside<COUNT, 1>(top, left, [&](int i, u64 from) { values[i] += Value(beta) * load_output(from); });
  }

  // The values of a strip's fragments, from its sum `first` on, which lies at `left`. The up half of a gated tile is
  // half the strips below, or half a strip to the right.
  template <int OUT_COUNT, int STRIPS, int COUNT>
  DEVICE void finish(Value (&values)[OUT_COUNT], const Sum (&sums)[STRIPS][COUNT], int strip, int first, int top,
                     int left, int lane) const {
    top += MapC::row(lane, 0), left += MapC::column(lane, 0);
    Value ups[OUT_COUNT];
    affine(values, &sums[strip][first], top, left, 0);
    if constexpr (B_PARTS == 2)
      affine(ups, SWAP ? &sums[strip + STRIPS / 2][first] : &sums[strip][first + COUNT / 2], top, left, 1);
#pragma unroll
    for (int i = 0; i < OUT_COUNT; ++i) values[i] = B_PARTS == 2 ? activated(values[i]) * ups[i] : activated(values[i]);
  }

  template <int COUNT>
  DEVICE void store(const Value (&values)[COUNT], int top, int left, int lane) const {
    each_inside<COUNT, STORE_PAIRS ? 2 : 1>(top + MapC::row(lane, 0), left + MapC::column(lane, 0), [&](int i, u64 to) {
      if constexpr (STORE_PAIRS && OUT_BYTES == 4) write_global(to, u32x2{word_of(values[i]), word_of(values[i + 1])});
      else if constexpr (STORE_PAIRS) write_global(to, pack_output(values[i], values[i + 1]));
      else if constexpr (OUT_BYTES == 4) write_global(to, values[i]);
      else write_global(to, u16(pack_output(values[i], 0)));
    });
  }
};
