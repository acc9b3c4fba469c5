// The instructions that work on registers: mma.sync, WMMA, MFMA, ldmatrix and stmatrix.
#pragma once
#include "lane_maps.h"
#include "memory.h"

namespace emulator {

constexpr int MAX_ELEMENTS = 32 * 256;  // of any one matrix of an instruction

// NVIDIA's fp8 tensor cores align all addends to the largest, and cut each to 14 bits.
inline float short_sum(float sum, const float* a, const float* b, int k, int n) {
  float largest = std::fabs(sum);
  for (int i = 0; i < k; ++i) largest = std::max(largest, std::fabs(a[i] * b[i * n]));
  if (largest == 0 || !std::isfinite(largest)) return sum + largest;
  const float unit = as_float(as_bits(largest) & 0x7F800000) * 0x1p-13f, per_unit = 1 / unit;
  float exact = sum;
  int units = sum * per_unit;
  for (int i = 0; i < k; ++i) units += int(a[i] * b[i * n] * per_unit), exact += a[i] * b[i * n];
  return std::isnan(exact) ? exact : units * unit;
}

// `d` holds the accumulators' codes. One instruction's integer products add exactly in a float.
inline void multiply_add(const Instruction& x, u32* d, const float* __restrict a, const float* __restrict b) {
  const bool integer = x.d.type.is("s32"), half = x.d.type.is("f16");
  for (int row = 0; row < x.m; ++row, a += x.k)
    for (int first = 0; first < x.n; first += 8, d += 8) {
      float sums[8] = {};
      for (int k = 0; k < x.k && !x.short_sums; ++k)
        for (int j = 0; j < 8; ++j) sums[j] += a[k] * b[k * x.n + first + j];
      for (int j = 0; j < 8; ++j)
        d[j] = integer        ? d[j] + int(sums[j])
               : half         ? to_f16(from_f16(d[j]) + sums[j])
               : x.short_sums ? as_bits(short_sum(as_float(d[j]), a, b + first + j, x.k, x.n))
                              : as_bits(as_float(d[j]) + sums[j]);
    }
}

// `of` gives a lane's registers.
template <class Registers>
void take_codes(const Fragment& fragment, u32* matrix, Registers of) {
  const int* index = fragment.index.data();
  for (int l = 0; l < warp_size(); ++l)
    for (int i = 0; i < fragment.elements; ++i, ++index)
      if (*index >= 0) matrix[*index] = fragment.type.code(of(l), i);
}

// What is no part of the matrix becomes poison.
template <class Registers>
void give_codes(const Fragment& fragment, const u32* matrix, Registers of) {
  const int* index = fragment.index.data();
  for (int l = 0; l < warp_size(); ++l)
    for (int i = 0; i < fragment.elements; ++i, ++index) fragment.type.put(of(l), i, *index < 0 ? 0xFFFF : matrix[*index]);
}

template <class Registers>
void take_values(const Fragment& fragment, float* matrix, size_t size, Registers of) {
  u32 codes[1024];
  take_codes(fragment, codes, of);
  for (size_t at = 0; fragment.index.size() > size && at < fragment.index.size(); ++at)
    if (codes[fragment.index[at]] != fragment.type.code(of(at / fragment.elements), at % fragment.elements))
      fail("lanes that must hold the same element of an operand do not");
  for (size_t at = 0; at < size; ++at) matrix[at] = fragment.type.decode(codes[at]);
}

void mma(const char* text, void* d, const u32* a, const u32* b) {
  struct Operands { void* d; const u32 *a, *b; };
  collective(text, Operands{d, a, b}, [&](auto of) {
    const Instruction& x = parsed(text);
    float left[1024], right[1024];
    u32 sums[1024];
    take_values(x.a, left, x.m * x.k, [&](int l) { return of(l).a; });
    take_values(x.b, right, x.k * x.n, [&](int l) { return of(l).b; });
    take_codes(x.d, sums, [&](int l) { return of(l).d; });
    multiply_add(x, sums, left, right);
    give_codes(x.d, sums, [&](int l) { return of(l).d; });
  });
}

// Moves a fragment that lies whole in shared memory, to or from the lanes.
inline void move_wmma_fragment(const char* text, void* registers, u32 address) {
  struct Operands { void* registers; u32 address; };
  collective(text, Operands{registers, address}, [&](auto of) {
    char action[6], name[8];
    int m, n, k, end;
    if (!SCAN("wmma.%5[a-z].%*[abd].sync.aligned.%*3s.m%dn%dk%d.shared." TYPE, action, &m, &n, &k, name))
      fail("the emulator does not know %s", text);
    const bool load = *action == 'l';
    const int size = m * (load ? k : n);
    Fragment fragment{type_named(name)};
    fragment.elements = load ? wmma_operand_elements(size, fragment.type) : size / 32;
    for (int l = 0; l < 32; ++l) {
      if (of(l).address != address) fail("lanes disagree on the address of a WMMA fragment");
      for (int i = 0; i < fragment.elements; ++i) fragment.index.push_back(scrambled(l, i, size));
    }
    const int bytes = size * fragment.type.bits / 8;
    shared_offset(block(), address, bytes, 32);
    u32 image[256], codes[256];
    if (load) {
      for (int at = 0; at < bytes; at += 16) memcpy(image + at / 4, readable_shared(block(), address + at, 16, "WMMA"), 16);
      for (int i = 0; i < size; ++i) codes[i] = fragment.type.code(image, i);
      give_codes(fragment, codes, [&](int l) { return of(l).registers; });
    } else {
      take_codes(fragment, codes, [&](int l) { return of(l).registers; });
      for (int i = 0; i < size; ++i) fragment.type.put(image, i, codes[i]);
      for (int at = 0; at < bytes; at += 16) memcpy(stored_shared(*self, address + at, 16, "WMMA"), image + at / 4, 16);
    }
  });
}

void wmma_load(const char* text, u32* registers, u32 from) { move_wmma_fragment(text, registers, from); }
void wmma_store(const char* text, u32 to, const void* d) { move_wmma_fragment(text, const_cast<void*>(d), to); }

// Lane 8m+i gives the address of row i of matrix m. Register m of lane l holds two neighbours of row l/4.
void ldmatrix(u32* registers, u32 from, int count, bool transpose) {
  struct Operands { u32* registers; u32 from; };
  collective("ldmatrix", Operands{registers, from}, [&](auto of) {
    for (int m = 0; m < count; ++m) {
      u16 matrix[8][8];
      for (int row = 0; row < 8; ++row)
        memcpy(matrix[row], readable_shared(block(), of(8 * m + row).from, 16, "ldmatrix"), 16);
      for (int l = 0; l < 32; ++l) {
        const int row = l / 4, column = l % 4 * 2;
        of(l).registers[m] = transpose ? matrix[column][row] | u32(matrix[column + 1][row]) << 16
                                       : matrix[row][column] | u32(matrix[row][column + 1]) << 16;
      }
    }
  });
}

}  // namespace emulator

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
