// Reads a matrix instruction's text, and works out which lane holds which element. The formulas follow the PTX manual
// and AMD's ISA guides and never read an intrinsic's record, so that a wrong record gives a wrong result.
#pragma once
#include "numbers.h"

namespace emulator {

struct Place { int outer, inner; };  // (m, k), (n, k) or (m, n)

// For each lane and element, its index in a row-major matrix; -1 where the element is no part of it.
struct Fragment {
  Type type;
  int elements = 0;
  std::vector<int> index;
};

// What one warp computes: d (m x n) += a (m x k) b (k x n).
struct Instruction {
  int m, n, k, lanes = 32;
  Fragment a, b, d;
  bool short_sums = false;  // NVIDIA's fp8 tensor cores

  template <class A, class B, class D>
  void map(int a_elements, int b_elements, int d_elements, A a_place, B b_place, D d_place) {
    a.elements = a_elements, b.elements = b_elements, d.elements = d_elements;
    for (int l = 0; l < lanes; ++l) {
      for (int i = 0; i < a_elements; ++i) a.index.push_back(a_place(l, i).outer * k + a_place(l, i).inner);
      for (int i = 0; i < b_elements; ++i) b.index.push_back(b_place(l, i).inner * n + b_place(l, i).outer);
      for (int i = 0; i < d_elements; ++i) d.index.push_back(std::max(-1, d_place(l, i).outer * n + d_place(l, i).inner));
    }
  }
};

// mma.sync, and one warp's 16 rows of a wgmma.
inline void map_quads(Instruction& x) {
  const int per = 32 / x.a.type.bits, halves = x.m / 8;
  x.map(x.m * x.k / 32, x.n * x.k / 32, x.m * x.n / 32,
        [&](int l, int i) { return Place{l / 4 + i / per % halves * 8, (i / per / halves * 4 + l % 4) * per + i % per}; },
        [&](int l, int i) { return Place{l / 4, (i / per * 4 + l % 4) * per + i % per}; },
        [&](int l, int i) { return Place{l / 4 + i / 2 % halves * 8, i / 2 / halves * 8 + l % 4 * 2 + i % 2}; });
}

// Volta's four separate 8x8x4 products, as the diagonal blocks of one 32x32x4.
inline void map_quad_pairs(Instruction& x) {
  x.m = x.n = 32;
  const auto operand = [](int l, int i) { return Place{l % 16 / 4 * 8 + l % 4 + l / 16 * 4, i}; };
  x.map(4, 4, 8, operand, operand, [&](int l, int i) {
    const int block = l % 16 / 4 * 8, high = l / 16 * 4;
    return x.d.type.is("f16") ? Place{block + l % 4 + high, block + i}
                              : Place{block + (l & 1) + (i & 2) + high, block + (i & 4) + (l & 2) + (i & 1)};
  });
}

// WMMA promises no order, so this one is scrambled: the place in memory of a lane's element.
inline int scrambled(int lane, int i, int size) { return (i * 32 + (lane * 5 + 3) % 32) % size; }
inline int wmma_operand_elements(int size, const Type& type) { return type.is("f16") ? 16 : size / 32; }

inline void map_wmma(Instruction& x, bool a_along_k, bool b_along_k) {
  const auto operand = [&](bool along_k) {
    return [&x, along_k](int l, int i) {
      const int at = scrambled(l, i, x.m * x.k);
      return along_k ? Place{at / x.k, at % x.k} : Place{at % x.m, at / x.m};
    };
  };
  const int elements = wmma_operand_elements(x.m * x.k, x.a.type);
  x.map(elements, elements, x.m * x.n / 32, operand(a_along_k), operand(b_along_k),
        [&](int l, int i) { return Place{0, scrambled(l, i, x.m * x.n)}; });
}

inline void map_mfma(Instruction& x) {
  x.lanes = 64;
  const int per = x.m * x.k / 64;
  const auto operand = [&](int l, int i) { return Place{l % x.m, l / x.m * per + i}; };
  x.map(per, per, x.m * x.n / 64, operand, operand,
        [&](int l, int i) { return Place{i / 4 * 8 + l / x.m * 4 + i % 4, l % x.m}; });
}

inline void map_rdna3(Instruction& x) {
  const auto operand = [](int l, int i) { return Place{l % 16, i}; };
  const int stride = 32 / x.d.type.bits;  // an f16 result takes the low half of a register
  x.map(16, 16, 8 * stride, operand, operand,
        [&](int l, int i) { return i % stride ? Place{-1, 0} : Place{i / stride * 2 + l / 16, l % 16}; });
}

inline void map_rdna4(Instruction& x) {
  const auto operand = [&](int l, int i) {
    return Place{l % 16, x.a.type.bits == 16 ? i / 4 * 8 + l / 16 * 4 + i % 4 : l / 16 * 8 + i};
  };
  x.map(8, 8, 8, operand, operand, [](int l, int i) { return Place{l / 16 * 8 + i, l % 16}; });
}

// What an AMD builtin calls a type. The same fp8 builtin means FNUZ on gfx942, and OCP elsewhere.
inline Type amd_type(const std::string& name) {
  const char* encoding = strcmp(machine->launch.architecture, "gfx942") ? "" : "fnuz";
  if (name == "fp8" || name == "bf8") return type_named(std::string(name == "fp8" ? "e4m3" : "e5m2") + encoding);
  return type_named(name == "i8" || name == "iu8" ? "s8" : name == "i32" ? "s32" : name);
}

#define TYPE "%7[a-z0-9]"
#define SCAN(format, ...) (end = 0, sscanf(text, format "%n", __VA_ARGS__, &end), end)

inline Instruction parse(const char* text) {
  Instruction x;
  char a[8], b[8], d[8], a_order[4], b_order[4];
  int end;
  const auto typed = [&](Type (*named)(const std::string&), const char* a_name, const char* b_name) {
    x.a.type = named(a_name), x.b.type = named(b_name), x.d.type = named(d);
    x.short_sums = named == type_named && *a_name == 'e';
  };
  if (SCAN("mma.sync.aligned.m%dn%dk%d.row.col." TYPE "." TYPE "." TYPE, &x.m, &x.n, &x.k, d, a, b)) {
    typed(type_named, a, b);
    x.k == 4 ? map_quad_pairs(x) : map_quads(x);
  } else if (SCAN("wgmma.mma_async.sync.aligned.m64n%dk%d." TYPE "." TYPE "." TYPE, &x.n, &x.k, d, a, b)) {
    typed(type_named, a, b);
    x.m = 16;
    if (x.k * x.a.type.bits != 256 || x.n % 8 || x.n > 256) fail("there is no %s", text);
    map_quads(x);
  } else if (SCAN("wmma.mma.sync.aligned.%3s.%3s.m%dn%dk%d." TYPE "." TYPE, a_order, b_order, &x.m, &x.n, &x.k, d, a)) {
    typed(type_named, *a == 'f' ? "f16" : a, *a == 'f' ? "f16" : a);
    map_wmma(x, *a_order == 'r', *b_order == 'c');
  } else if (SCAN("%*[mfwa]_" TYPE "_%dx%dx%d", d, &x.m, &x.n, &x.k)) {
    const int types = sscanf(text + end + (text[end] == '_'), TYPE "_" TYPE, a, b);
    typed(amd_type, a, types == 2 && b[strlen(b) - 1] == '8' ? b : a);
    *text == 'm' ? map_mfma(x) : strstr(text, "_gfx12") ? map_rdna4(x) : map_rdna3(x);
  } else {
    fail("the emulator does not know %s", text);
  }
  return x;
}

inline const Instruction& parsed(const char* text) {
  auto& known = machine->instructions;
  if (!known.count(text)) known[text] = std::make_shared<Instruction>(parse(text));
  const Instruction& x = *known[text];
  if (x.lanes != warp_size()) fail("%s needs %d lanes, but a wave here has %d", text, x.lanes, warp_size());
  return x;
}

}  // namespace emulator
