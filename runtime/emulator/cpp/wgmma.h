// wgmma, which reads shared memory through descriptors and owns its registers until the wait.
#pragma once
#include "tensor_cores.h"

namespace emulator {

// The shared address of element (r, k) of an operand, where r runs along M or N.
inline u32 operand_address(u64 descriptor, bool mn_major, u32 element_bytes, u32 r, u32 k) {
  const u32 start = (descriptor & 0x3FFF) * 16, leading = (descriptor >> 16 & 0x3FFF) * 16;
  const u32 stride = (descriptor >> 32 & 0x3FFF) * 16, width = descriptor >> 62 ? 256 >> (descriptor >> 62) : 0;
  const u32 line = mn_major ? k : r, byte = (mn_major ? r : k) * element_bytes;
  u32 offset;
  if (width) offset = line / 8 * stride + line % 8 * width + (mn_major ? byte / width * leading + byte % width : byte);
  else if (mn_major) offset = byte / 16 * stride + line / 8 * leading + line % 8 * 16 + byte % 16;
  else offset = line / 8 * stride + byte / 16 * leading + line % 8 * 16 + byte % 16;
  return swizzle(start + offset, width);
}

// Reads rows [first, first + count) of an operand, and claims their shared memory for the wgmma.
template <class Keep>
void read_operand(Wgmma& claim, u64 descriptor, bool mn_major, int first, int count, const Type& type, Keep keep) {
  if (descriptor >> 49 & 7) fail("the emulator does not know a descriptor's base offset");
  if (mn_major && type.bits != 16) fail("wgmma cannot transpose %s", type.name);
  const int per_chunk = 128 / type.bits;
  for (int r = 0; r < count; r += mn_major ? per_chunk : 1)
    for (int k = 0; k < 2 * per_chunk; k += mn_major ? 1 : per_chunk) {
      const u32 address = operand_address(descriptor, mn_major, type.bits / 8, first + r, k);
      const u8* chunk = begin_async_read(address, "wgmma");
      claim.chunks.push_back(address);
      for (int i = 0; i < per_chunk; ++i) keep(mn_major ? r + i : r, mn_major ? k : k + i, type.decode(type.code(chunk, i)));
    }
}

inline int register_bytes(const Instruction& x) { return x.d.elements * x.d.type.bits / 8; }

// Each warp computes its own 16 rows. Until the wait, its registers hold poison and its operands must not change.
void wgmma(const char* text, void* d, u64 a, u64 b, bool add, bool transpose_a, bool transpose_b) {
  struct Operands { void* d; u64 a, b; bool add; };
  collective(text, Operands{d, a, b, add}, [&](auto of) {
    const Instruction& x = parsed(text);
    Warp& w = warp();
    if (!w.wgmma_fenced) fail("wgmma is issued without a wgmma.fence since its registers were last used");
    for (int l = 0; l < 32; ++l)
      if (of(l).a != a || of(l).b != b || of(l).add != add) fail("lanes disagree on the operands of a wgmma");
    w.wgmma_history = ((w.wgmma_history * 1000003 + a) * 1000003 + b) * 2 + add;

    Accumulators& held = w.accumulators[of(0).d];
    if (held.in_flight++ == 0) {
      held.instruction = &x;
      held.codes.resize(x.m * x.n);
      take_codes(x.d, held.codes.data(), [&](int l) { return of(l).d; });
      for (int l = 0; l < 32; ++l) memset(held.registers[l] = of(l).d, POISON, register_bytes(x));
    }
    if (!add) std::fill(held.codes.begin(), held.codes.end(), 0);

    Wgmma claim{of(0).d, {}};
    float left[16 * 32], right[MAX_ELEMENTS];
    const int top = self->index / 32 % 4 * x.m;
    read_operand(claim, a, transpose_a, top, x.m, x.a.type, [&](int r, int k, float value) { left[r * x.k + k] = value; });
    read_operand(claim, b, transpose_b, 0, x.n, x.b.type, [&](int r, int k, float value) { right[k * x.n + r] = value; });
    multiply_add(x, held.codes.data(), left, right);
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
      for (void* registers : held.registers)
        for (int i = 0; i < register_bytes(*held.instruction) / 4; ++i)
          if (static_cast<u32*>(registers)[i] != ~0u) fail("race: an accumulator is written while wgmma owns it");
      give_codes(held.instruction->d, held.codes.data(), [&](int l) { return held.registers[l]; });
      w.wgmma_fenced = false;
    });
  });
}

}  // namespace emulator

void wgmma_fence() { emulator::collective("wgmma.fence", [] { emulator::warp().wgmma_fenced = true; }); }
void wgmma_commit() { emulator::collective("wgmma.commit_group", [] { emulator::warp().wgmmas.commit(); }); }
