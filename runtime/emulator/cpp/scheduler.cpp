// Runs a grid, one cluster at a time. A warp runs until none of its lanes can, before the next warp starts, and a
// TMA load arrives only when nothing else can happen: a missing wait or barrier then shows on every run.
#include <ucontext.h>

#include "copies.h"
#include "wgmma.h"

namespace emulator {
namespace {

constexpr size_t STACK_BYTES = 128 * 1024 + 320;  // not a multiple of the page, or all stacks share cache sets

// A lane's whole life: it runs the kernel once for each cluster.
void lane_main() {
  for (;;) {
    yield();
    machine->launch.entry(machine->launch.arguments);
    if (!self->stores.idle()) fail("a thread exits while its TMA store may still be reading shared memory");
    self->done = true;
    --block().running;
  }
}

// makecontext starts a fiber. _setjmp and _longjmp switch to it afterwards, because they make no system call.
__attribute__((noinline)) void create_fiber(Lane& lane, u8* stack) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {};
  context.uc_stack.ss_sp = stack, context.uc_stack.ss_size = STACK_BYTES;
  makecontext(&context, lane_main, 0);
  self = &lane;
  if (!_setjmp(machine->scheduler)) setcontext(&context);
}

__attribute__((noinline)) void resume(Lane& lane) {
  self = &lane;
  if (!_setjmp(machine->scheduler)) _longjmp(lane.context, 1);
}

// Calls `action` outside any lane, where it may fail.
template <class Action>
__attribute__((noinline)) bool guarded(Action action) {
  self = nullptr;
  if (_setjmp(machine->scheduler)) return false;
  return action();
}

int ordered(int i, int count) { return machine->launch.backwards ? count - 1 - i : i; }

bool run_warp(Warp& w) {
  bool ran = false;
  machine->preempt = false;
  for (bool again = true; again;) {
    again = false;
    for (int i = 0; i < warp_size(); ++i) {
      Lane& lane = w.lanes[ordered(i, warp_size())];
      if (!lane.runnable()) continue;
      resume(lane);
      if (machine->preempt || *machine->fault) return true;
      ran = again = true;
    }
  }
  return ran;
}

void start_cluster(int first_block, std::vector<Lane>& lanes) {
  const Launch& launch = machine->launch;
  machine->blocks.assign(launch.cluster, Block{});
  Lane* next = lanes.data();
  for (Block& b : machine->blocks) {
    b.index = first_block++, b.running = launch.threads;
    b.shared.assign(launch.shared_bytes, POISON);
    b.chunks.resize(launch.shared_bytes / 16 + 1);
    b.warps.resize(launch.threads / warp_size());
    for (int thread = 0; thread < launch.threads; ++thread, ++next) {
      Warp& w = b.warps[thread / warp_size()];
      if (thread % warp_size() == 0) w.block = &b, w.lanes = next;
      next->warp = &w, next->index = thread, next->done = false, next->watched = nullptr;
      next->may_touch_global = !launch.programmatic;
      next->copies = {}, next->stores = {}, next->unfenced.clear();
    }
  }
}

bool check_ended(std::vector<Lane>& lanes) {
  for (Lane& lane : lanes)
    if (!lane.done) self = &lane, fail("deadlock at %s", lane.waiting_at);
  if (!machine->tma_loads.empty()) fail("a block exits while a TMA load may still be writing its shared memory");
  for (Block& b : machine->blocks)
    for (size_t i = 0; i < b.warps.size(); ++i) {
      if (!b.warps[i].wgmmas.idle()) fail("a warp exits without waiting for its wgmma");
      if (b.warps[i].wgmma_history != b.warps[i / 4 * 4].wgmma_history) fail("the warps of a group ran different wgmmas");
    }
  return true;
}

void run_cluster(std::vector<Lane>& lanes) {
  const int warps = lanes.size() / warp_size();
  for (bool progress = true; progress && !*machine->fault;) {
    progress = false;
    for (int i = 0; i < warps && !*machine->fault; ++i) progress |= run_warp(*lanes[ordered(i, warps) * warp_size()].warp);
    progress = progress || guarded(finish_awaited_tma_load);
  }
  if (!*machine->fault) guarded([&] { return check_ended(lanes); });
}

}  // namespace
}  // namespace emulator

int thread_index() { return emulator::self->index; }
int block_index() { return emulator::block().index; }
int block_count() { return emulator::machine->launch.blocks; }

// Returns the fault, or an empty string. It stays valid until the next launch.
extern "C" const char* emulate(const emulator::Launch* launch) {
  using namespace emulator;
  static std::unique_ptr<Machine> current;
  current = std::make_unique<Machine>();
  machine = current.get();
  machine->launch = *launch;

  std::vector<Lane> lanes(launch->threads * launch->cluster);
  const std::unique_ptr<u8[]> stacks(new u8[lanes.size() * STACK_BYTES]);
  for (size_t i = 0; i < lanes.size(); ++i) create_fiber(lanes[i], &stacks[i * STACK_BYTES]);
  const int clusters = launch->blocks / launch->cluster;
  for (int i = 0; i < clusters && !*machine->fault; ++i) {
    start_cluster(ordered(i, clusters) * launch->cluster, lanes);
    run_cluster(lanes);
  }
  return machine->fault;
}
