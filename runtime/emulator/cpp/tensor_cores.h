// ldmatrix, stmatrix, mma.sync and wgmma. The lane formulas follow the PTX manual and never read an intrinsic's
// record, so that a wrong record gives a wrong result.
#pragma once
#include "memory.h"
#include "numbers.h"

namespace emulator {

constexpr int ROWS = 16, DEPTH = 16;  // of one warp's share of an instruction

inline int group_of(int lane) { return lane / 4; }
inline int in_group(int lane) { return lane % 4; }
inline u32 half_of(u32 word, int half) { return word >> 16 * half & 0xFFFF; }

// Where a lane's i-th accumulator lies in a 16 x n row-major matrix.
inline int accumulator_index(int lane, int i, int n) {
  return (group_of(lane) + i / 2 % 2 * 8) * n + i / 4 * 8 + in_group(lane) * 2 + i % 2;
}

// d (16 x n) += a (16 x 16) b (16 x n)
inline void multiply_add(float* __restrict d, const float* __restrict a, const float* __restrict b, int n) {
  for (int row = 0; row < ROWS; ++row)
    for (int first = 0; first < n; first += 8) {
      float sums[8] = {};
      for (int k = 0; k < DEPTH; ++k)
        for (int j = 0; j < 8; ++j) sums[j] += a[row * DEPTH + k] * b[k * n + first + j];
      for (int j = 0; j < 8; ++j) d[row * n + first + j] += sums[j];
    }
}

struct Instruction { int n; Decode decode; };

inline const Instruction& parsed(const char* text) {
  static std::map<std::string, Instruction, std::less<>> known;
  if (const auto found = known.find(text); found != known.end()) return found->second;
  char a[8], b[8];
  int n = 8, end = 0;
  sscanf(text, "mma.sync.aligned.m16n8k16.row.col.f32.%7[a-z0-9].%7[a-z0-9].f32%n", a, b, &end);
  if (!end) sscanf(text, "wgmma.mma_async.sync.aligned.m64n%dk16.f32.%7[a-z0-9].%7[a-z0-9]%n", &n, a, b, &end);
  if (!end || text[end] || strcmp(a, b) || n % 8 || n > 256) fail("the emulator does not know %s", text);
  const Instruction instruction{n, decoder(a)};
  return known[text] = instruction;
}

// Lane 8m+i gives the address of row i of matrix m. Register m of a lane holds two neighbours of row `group`.
void ldmatrix(u32* registers, u32 from, bool transpose) {
  struct Operands { u32* registers; u32 from; };
  collective("ldmatrix", Operands{registers, from}, [&](auto of) {
    for (int m = 0; m < 4; ++m) {
      u16 matrix[8][8];
      for (int row = 0; row < 8; ++row)
        memcpy(matrix[row], readable_shared(block(), of(8 * m + row).from, 16, "ldmatrix"), 16);
      for (int l = 0; l < WARP_SIZE; ++l) {
        const int row = group_of(l), column = in_group(l) * 2;
        of(l).registers[m] = transpose ? matrix[column][row] | u32(matrix[column + 1][row]) << 16
                                       : matrix[row][column] | u32(matrix[row][column + 1]) << 16;
      }
    }
  });
}

void mma(const char* text, float* d, const u32* a, const u32* b) {
  struct Operands { float* d; const u32 *a, *b; };
  collective(text, Operands{d, a, b}, [&](auto of) {
    const Decode decode = parsed(text).decode;
    float left[ROWS * DEPTH], right[DEPTH * 8], sums[ROWS * 8];
    for (int l = 0; l < WARP_SIZE; ++l) {
      for (int half = 0; half < 2; ++half) {
        const int k = in_group(l) * 2 + half;
        for (int r = 0; r < 4; ++r)
          left[(group_of(l) + r % 2 * 8) * DEPTH + k + r / 2 * 8] = decode(half_of(of(l).a[r], half));
        for (int r = 0; r < 2; ++r) right[(k + r * 8) * 8 + group_of(l)] = decode(half_of(of(l).b[r], half));
      }
      for (int i = 0; i < 4; ++i) sums[accumulator_index(l, i, 8)] = of(l).d[i];
    }
    multiply_add(sums, left, right, 8);
    for (int l = 0; l < WARP_SIZE; ++l)
      for (int i = 0; i < 4; ++i) of(l).d[i] = sums[accumulator_index(l, i, 8)];
  });
}

// The shared address of element (r, k) of a wgmma operand, where r runs along M or N.
inline u32 operand_address(u64 descriptor, bool mn_major, u32 r, u32 k) {
  const u32 start = (descriptor & 0x3FFF) * 16, leading = (descriptor >> 16 & 0x3FFF) * 16;
  const u32 stride = (descriptor >> 32 & 0x3FFF) * 16, width = descriptor >> 62 ? 256 >> (descriptor >> 62) : 0;
  const u32 line = mn_major ? k : r, byte = (mn_major ? r : k) * 2;
  u32 offset;
  if (width) offset = line / 8 * stride + line % 8 * width + (mn_major ? byte / width * leading + byte % width : byte);
  else if (mn_major) offset = byte / 16 * stride + line / 8 * leading + line % 8 * 16 + byte % 16;
  else offset = line / 8 * stride + byte / 16 * leading + line % 8 * 16 + byte % 16;
  return swizzle(start + offset, width);
}

// Reads rows [first, first + count) of an operand, and claims their shared memory for the wgmma.
template <class Keep>
void read_operand(Wgmma& claim, u64 descriptor, bool mn_major, int first, int count, Decode decode, Keep keep) {
  if (descriptor >> 49 & 7) fail("the emulator does not know a descriptor's base offset");
  for (int r = 0; r < count; r += mn_major ? 8 : 1)
    for (int k = 0; k < DEPTH; k += mn_major ? 1 : 8) {
      const u32 address = operand_address(descriptor, mn_major, first + r, k);
      u16 codes[8];
      memcpy(codes, begin_async_read(address, "wgmma"), 16);
      claim.chunks.push_back(address);
      for (int i = 0; i < 8; ++i) keep(mn_major ? r + i : r, mn_major ? k : k + i, decode(codes[i]));
    }
}

// Each warp computes its own 16 rows. Until the wait, its registers hold poison and its operands must not change.
void wgmma(const char* text, float* d, u64 a, u64 b, bool add, bool transpose_a, bool transpose_b) {
  struct Operands { float* d; u64 a, b; bool add; };
  collective(text, Operands{d, a, b, add}, [&](auto of) {
    const auto [n, decode] = parsed(text);
    Warp& w = warp();
    if (!w.wgmma_fenced) fail("wgmma is issued without a wgmma.fence since its registers were last used");
    for (int l = 0; l < WARP_SIZE; ++l)
      if (of(l).a != a || of(l).b != b || of(l).add != add) fail("lanes disagree on the operands of a wgmma");
    w.wgmma_history = ((w.wgmma_history * 1000003 + a) * 1000003 + b) * 2 + add;

    Accumulators& held = w.accumulators[of(0).d];
    if (held.in_flight++ == 0) {
      held.values.resize(ROWS * n);
      for (int l = 0; l < WARP_SIZE; ++l) {
        held.registers[l] = of(l).d;
        for (int i = 0; i < n / 2; ++i) held.values[accumulator_index(l, i, n)] = of(l).d[i];
        memset(of(l).d, POISON, n / 2 * sizeof(float));
      }
    }
    if (!add) std::fill(held.values.begin(), held.values.end(), 0.0f);

    Wgmma claim{of(0).d, {}};
    float left[ROWS * DEPTH], right[DEPTH * 256];
    const int top = self->index / WARP_SIZE % 4 * ROWS, width = n;
    read_operand(claim, a, transpose_a, top, ROWS, decode, [&](int r, int k, float x) { left[r * DEPTH + k] = x; });
    read_operand(claim, b, transpose_b, 0, n, decode, [&](int r, int k, float x) { right[k * width + r] = x; });
    multiply_add(held.values.data(), left, right, n);
    w.wgmmas.add(std::move(claim));
  });
}

void wgmma_wait(int pending) {
  collective("wgmma.wait_group", [&] {
    Warp& w = warp();
    w.wgmmas.wait(pending, [&](const Wgmma& claim) {
      for (u32 address : claim.chunks) end_async_read(address);
      Accumulators& held = w.accumulators[claim.accumulators];
      if (--held.in_flight) return;
      const int n = held.values.size() / ROWS;
      for (int l = 0; l < WARP_SIZE; ++l)
        for (int i = 0; i < n / 2; ++i) {
          if (bits_as<u32>(held.registers[l][i]) != ~0u) fail("race: an accumulator is written while wgmma owns it");
          held.registers[l][i] = held.values[accumulator_index(l, i, n)];
        }
      w.wgmma_fenced = false;
    });
  });
}

}  // namespace emulator

void wgmma_fence() { emulator::collective("wgmma.fence", [] { emulator::warp().wgmma_fenced = true; }); }
void wgmma_commit() { emulator::collective("wgmma.commit_group", [] { emulator::warp().wgmmas.commit(); }); }

void stmatrix_x4(u32 to, const u32* registers) {
  using namespace emulator;
  struct Operands { u32 to; const u32* registers; };
  collective("stmatrix", Operands{to, registers}, [](auto of) {
    for (int m = 0; m < 4; ++m)
      for (int row = 0; row < 8; ++row) {
        u8* line = stored_shared(warp().lanes[8 * m + row], of(8 * m + row).to, 16, "stmatrix");
        for (int pair = 0; pair < 4; ++pair) memcpy(line + 4 * pair, &of(4 * row + pair).registers[m], 4);
      }
  });
}
