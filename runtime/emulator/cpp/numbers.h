// The number formats, converted by hand so that any C++17 compiler will do.
#pragma once
#include "machine.h"

namespace emulator {

template <class To, class From>
To bits_as(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

inline float from_bf16(u32 code) { return bits_as<float>(code << 16); }

inline float from_f16(u32 code) {
  // Scaling by 2^112 rebiases the exponent, subnormals included.
  const u32 magnitude = (code & 0x7FFF) << 13, sign = (code & 0x8000) << 16;
  const u32 value = magnitude >= 0x7C00 << 13 ? magnitude | 0x7F800000 : bits_as<u32>(bits_as<float>(magnitude) * 0x1p112f);
  return bits_as<float>(value | sign);
}

inline u32 to_bf16(float value) {
  const u32 bits = bits_as<u32>(value);
  return std::isnan(value) ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

inline u32 to_f16(float value) {
  if (std::isnan(value)) return 0x7FFF;
  const u32 sign = bits_as<u32>(value) >> 16 & 0x8000;
  const float magnitude = std::fabs(value);
  if (magnitude >= 65520) return sign | 0x7C00;
  const int exponent = std::ilogb(std::max(magnitude, 0x1p-14f));
  // A significand that rounds up to 2048 carries into the exponent.
  return sign | (((exponent + 14) << 10) + u32(std::nearbyint(std::ldexp(magnitude, 10 - exponent))));
}

using Decode = float (*)(u32);

inline Decode decoder(const char* type) {
  if (!strcmp(type, "f16")) return from_f16;
  if (!strcmp(type, "bf16")) return from_bf16;
  fail("the emulator does not know the type %s", type);
}

}  // namespace emulator

u32 pack_f16(float low, float high) { return emulator::to_f16(low) | emulator::to_f16(high) << 16; }
u32 pack_bf16(float low, float high) { return emulator::to_bf16(low) | emulator::to_bf16(high) << 16; }
