// The state of one cluster of blocks, and how a lane waits. Each lane is a fiber.
#pragma once
#include <algorithm>
#include <array>
#include <cmath>
#include <csetjmp>
#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "instructions.h"

namespace emulator {

constexpr int MAX_LANES = 64;
constexpr u32 SHARED_BASE = 1024;  // the driver keeps the first KiB
constexpr u8 POISON = 0xFF;        // NaN in every floating-point type

// Memory that the kernel may touch: the rows of a batch of matrices, but not the padding between them.
struct Region { u64 address, batch, rows, row_bytes, pitch, batch_pitch, writable; };

struct Launch {
  void (*entry)(void**);
  void** arguments;
  const Region* regions;
  const char* architecture;
  int lanes, region_count, blocks, threads, cluster, shared_bytes, programmatic, backwards;
};

// Asynchronous operations in commit order. The last group is still open.
template <class Operation>
struct Groups {
  std::deque<std::vector<Operation>> groups{1};

  void add(Operation operation) { groups.back().push_back(std::move(operation)); }
  void commit() { groups.emplace_back(); }
  bool idle() const {
    return std::all_of(groups.begin(), groups.end(), [](auto& group) { return group.empty(); });
  }
  template <class Finish>
  void wait(size_t pending, Finish finish) {
    for (; groups.size() > pending + 1; groups.pop_front())
      for (Operation& operation : groups.front()) finish(operation);
  }
};

struct Block;
struct Instruction;
struct Warp;
struct Lane;
struct Copy { u32 to; u64 from; int bytes, valid_bytes; };
struct Box { TensorMap map; int column, row, batch; u32 shared; };
struct TmaLoad { Box box; Block* block; u32 barrier, phase; };
struct Wgmma { void* accumulators; std::vector<u32> chunks; };
// A warp's accumulators while wgmma owns them.
struct Accumulators {
  const Instruction* instruction;
  std::vector<u32> codes;
  std::array<void*, 32> registers;
  int in_flight = 0;
};

// What is happening to 16 bytes of shared memory.
struct Chunk {
  u16 async_writers = 0, async_readers = 0;
  bool unfenced = false;  // written by an ordinary store that no proxy fence has followed
};
struct Barrier { u32 phase = 0; int arrived = 0, expected = 0; };
struct MBarrier { u32 phase = 0, parity = 0; int arrivals = 0, pending = 0, bytes = 0, waiters = 0; };

struct Lane {
  jmp_buf context;
  Warp* warp;
  int index;
  bool done, may_touch_global;
  const u32* watched;  // the lane sleeps while this word equals `seen`
  u32 seen;
  const char* waiting_at;
  Groups<Copy> copies;
  Groups<Box> stores;
  std::vector<u32> unfenced;

  bool runnable() const { return !done && (!watched || *watched != seen); }
};

struct Warp {
  Block* block;
  Lane* lanes;
  Barrier meeting;
  const char* meeting_at = nullptr;
  std::array<void*, MAX_LANES> operands;
  Groups<Wgmma> wgmmas;
  std::map<void*, Accumulators> accumulators;
  bool wgmma_fenced = false;
  u64 wgmma_history = 0;  // a hash, which the four warps of a group must share
  int registers = 0;      // after setmaxnreg
};

struct Block {
  int index, running;
  std::vector<u8> shared;
  std::vector<Chunk> chunks;
  std::vector<Warp> warps;
  std::array<Barrier, 16> barriers;
  std::map<u32, MBarrier> mbarriers;
};

struct Machine {
  Launch launch;
  std::vector<Block> blocks;
  Barrier cluster_barrier;
  std::vector<TmaLoad> tma_loads;
  std::map<const char*, std::shared_ptr<Instruction>> instructions;  // by the address of their text
  jmp_buf scheduler;
  bool preempt = false;  // leave the current warp at once
  char fault[400] = "";
};

inline Machine* machine;
inline Lane* self;

inline Warp& warp() { return *self->warp; }
inline Block& block() { return *self->warp->block; }
inline int warp_size() { return machine->launch.lanes; }
inline int lane() { return self->index & (warp_size() - 1); }

inline void yield() {
  if (!_setjmp(self->context)) _longjmp(machine->scheduler, 1);
}

// Ends the launch.
[[noreturn]] __attribute__((format(printf, 1, 2))) inline void fail(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const int length = vsnprintf(machine->fault, 300, format, arguments);
  va_end(arguments);
  if (self) snprintf(machine->fault + std::min(length, 299), 100, " (block %d, thread %d)", block().index, self->index);
  _longjmp(machine->scheduler, 1);
}

inline void sleep_while(const u32& word, u32 value, const char* instruction) {
  self->watched = &word, self->seen = value, self->waiting_at = instruction;
  while (word == value) yield();
  self->watched = nullptr;
}

// Returns whether this arrival completed the barrier.
inline bool arrive(Barrier& barrier, int expected) {
  if (barrier.arrived && barrier.expected != expected) fail("threads disagree on the size of a barrier");
  barrier.expected = expected;
  if (++barrier.arrived < expected) return false;
  barrier.arrived = 0, ++barrier.phase;
  return true;
}

inline void arrive_and_wait(Barrier& barrier, int expected, const char* instruction) {
  if (!arrive(barrier, expected)) sleep_while(barrier.phase, barrier.phase, instruction);
}

// An instruction that the whole warp executes. The last lane to arrive runs it on every lane's operands.
template <class Operands, class Execute>
void collective(const char* instruction, Operands operands, Execute execute) {
  Warp& w = warp();
  if (w.meeting.arrived && w.meeting_at != instruction && strcmp(w.meeting_at, instruction))
    fail("a warp diverged: some lanes are at %s and others at %s", w.meeting_at, instruction);
  w.meeting_at = instruction;
  w.operands[lane()] = &operands;
  if (arrive(w.meeting, warp_size())) execute([&](int l) -> Operands& { return *static_cast<Operands*>(w.operands[l]); });
  else sleep_while(w.meeting.phase, w.meeting.phase, instruction);
}

template <class Execute>
void collective(const char* instruction, Execute execute) {
  collective(instruction, 0, [&](auto) { execute(); });
}

}  // namespace emulator
