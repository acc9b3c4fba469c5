// The number formats, converted by hand so that any C++17 compiler will do.
#pragma once
#include "machine.h"

namespace emulator {

inline float from_f16(u32 code) {
  // Scaling by 2^112 rebiases the exponent, subnormals included.
  const u32 magnitude = (code & 0x7FFF) << 13, sign = (code & 0x8000) << 16;
  return as_float(sign | (magnitude >= 0x7C00 << 13 ? magnitude | 0x7F800000 : as_bits(as_float(magnitude) * 0x1p112f)));
}

// An 8-bit float with no infinity.
template <int MANTISSA_BITS, int BIAS>
float finite_fp8(u32 code) {
  return as_float((code & 0x7F) << (23 - MANTISSA_BITS) | (code & 0x80) << 24) * as_float((254 - BIAS) << 23);
}

inline u32 to_bf16(float value) {
  const u32 bits = as_bits(value);
  return std::isnan(value) ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

inline u32 to_f16(float value) {
  if (std::isnan(value)) return 0x7FFF;
  const u32 sign = as_bits(value) >> 16 & 0x8000;
  const float magnitude = std::fabs(value);
  if (magnitude >= 65520) return sign | 0x7C00;
  const int exponent = std::ilogb(std::max(magnitude, 0x1p-14f));
  // A significand that rounds up to 2048 carries into the exponent.
  return sign | (((exponent + 14) << 10) + u32(std::nearbyint(std::ldexp(magnitude, 10 - exponent))));
}

struct Type {
  const char* name;
  int bits;
  float (*decode)(u32);

  bool is(const char* other) const { return !strcmp(name, other); }
  // Element i of an array of words, from the low bits up.
  u32 code(const void* words, int i) const {
    return static_cast<const u32*>(words)[i * bits / 32] >> i * bits % 32 & ~0u >> (32 - bits);
  }
  void put(void* words, int i, u32 code) const {
    u32& word = static_cast<u32*>(words)[i * bits / 32];
    word = (word & ~(~0u >> (32 - bits) << i * bits % 32)) | code << i * bits % 32;
  }
};

inline Type type_named(const std::string& name) {
  static const Type TYPES[] = {
      {"f32", 32, [](u32 code) { return as_float(code); }},
      {"tf32", 32, [](u32 code) { return as_float(code & 0xFFFFE000); }},
      {"f16", 16, from_f16},
      {"bf16", 16, [](u32 code) { return as_float(code << 16); }},
      {"e5m2", 8, [](u32 code) { return from_f16(code << 8); }},
      {"e4m3", 8, [](u32 code) { return (code & 0x7F) == 0x7F ? NAN : finite_fp8<3, 7>(code); }},
      {"e4m3fnuz", 8, [](u32 code) { return code == 0x80 ? NAN : finite_fp8<3, 8>(code); }},
      {"e5m2fnuz", 8, [](u32 code) { return code == 0x80 ? NAN : finite_fp8<2, 16>(code); }},
      {"s32", 32, nullptr},
      {"s8", 8, [](u32 code) { return float(int(code ^ 128) - 128); }},
      {"s4", 4, [](u32 code) { return float(int(code ^ 8) - 8); }},
  };
  for (const Type& type : TYPES)
    if (type.is(name.c_str())) return type;
  fail("the emulator does not know the type %s", name.c_str());
}

}  // namespace emulator

float unpack_f16(u16 code) { return emulator::from_f16(code); }
u32 pack_f16(float low, float high) { return emulator::to_f16(low) | emulator::to_f16(high) << 16; }
u32 pack_bf16(float low, float high) { return emulator::to_bf16(low) | emulator::to_bf16(high) << 16; }
