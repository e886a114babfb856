// A fiber for each thread of a block.

#include <algorithm>
#include <array>
#include <boost/context/fiber.hpp>
#include <cstring>
#include <memory>
#include <numeric>
#include <random>

#include "emulator.h"

namespace emulator {
namespace {

namespace context = boost::context;

constexpr int kWarp = 32;
constexpr size_t kRedZone = 256;

struct PooledStacks {
  static constexpr size_t kBytes = 64 << 10;
  static inline std::vector<char*>& spare = *new std::vector<char*>();

  static context::stack_context allocate() {
    if (spare.empty()) spare.push_back(new char[kBytes]);
    const context::stack_context stack{kBytes, spare.back() + kBytes};
    spare.pop_back();
    return stack;
  }

  static void deallocate(context::stack_context& stack) {
    spare.push_back(static_cast<char*>(stack.sp) - kBytes);
  }
};

/// Threads that wait for one another. What they exchange is kept for two rounds, as one thread may be in the
/// next round before another has read this one's.
struct Meeting {
  std::vector<int> waiting;
  int round = 0;
  std::array<std::array<Offer, kWarp>, 2> offers{};
  std::array<bool, 2> truths{};
};

struct Copy {
  void* to;
  const void* from;
  int bytes;
};

struct Block {
  explicit Block(int threads) : fibers(threads), copies(threads), warps(threads / kWarp) {}

  void meet(Meeting& meeting, size_t members) {
    meeting.waiting.push_back(machine.thread);
    if (meeting.waiting.size() == members) {
      ready.insert(ready.end(), meeting.waiting.begin(), meeting.waiting.end());
      meeting.waiting.clear();
      meeting.round ^= 1;
    }
    scheduler = std::move(scheduler).resume();
  }

  void run(const Kernel& kernel, const void* arguments, std::minstd_rand& random) {
    ready.resize(fibers.size());
    std::iota(ready.begin(), ready.end(), 0);
    while (!ready.empty()) {
      std::swap(ready[random() % ready.size()], ready.back());
      context::fiber& fiber = fibers[machine.thread = ready.back()];
      ready.pop_back();
      if (!fiber) {
        fiber = context::fiber(std::allocator_arg, PooledStacks(), [&](context::fiber&& from) {
          scheduler = std::move(from);
          kernel.run(arguments);
          return std::move(scheduler);
        });
      }
      fiber = std::move(fiber).resume();
    }
    for (std::vector<Copy>& started : copies) {
      require(std::ranges::none_of(started, &Copy::to), "a thread ended with a copy in flight");
      started.clear();
    }
    require(!diverged, "the lanes of a warp met at different instructions");
    require(
        std::ranges::none_of(fibers, [](const context::fiber& fiber) { return static_cast<bool>(fiber); }),
        "a barrier or a warp's instruction waits for a thread that never comes");
  }

  context::fiber scheduler;
  std::vector<context::fiber> fibers;
  std::vector<std::vector<Copy>> copies;
  std::vector<int> ready;
  std::vector<Meeting> warps;
  Meeting whole;
  bool diverged = false;
};

Block* running = nullptr;

bool meet_block(bool truth) {
  Meeting& meeting = running->whole;
  bool& any = meeting.truths[meeting.round];
  any = truth || (any && !meeting.waiting.empty());
  running->meet(meeting, running->fibers.size());
  return any;
}

const Offer* meet_warp(const Offer& offer) {
  Meeting& meeting = running->warps[machine.thread / kWarp];
  Offer* offers = meeting.offers[meeting.round].data();
  if (!meeting.waiting.empty())
    running->diverged |= offers[meeting.waiting[0] % kWarp].instruction != offer.instruction;
  offers[machine.thread % kWarp] = offer;
  running->meet(meeting, kWarp);
  return offers;
}

void start_copy(void* to, const void* from, int bytes) {
  if (to != nullptr) std::memset(to, -1, 16);
  running->copies[machine.thread].push_back({to, from, bytes});
}

void await_copies(int pending_groups) {
  std::vector<Copy>& started = running->copies[machine.thread];
  auto next = started.begin();
  for (long groups = std::ranges::count(started, nullptr, &Copy::to); groups > pending_groups; ++next) {
    if (next->to == nullptr) {
      --groups;
    } else {
      std::memcpy(std::memset(next->to, 0, 16), next->from, next->bytes);
    }
  }
  started.erase(started.begin(), next);
}

}  // namespace

Machine machine{0, 0, nullptr, meet_block, meet_warp, start_copy, await_copies};

void run_grid(const Kernel& kernel, long blocks, int threads, size_t shared_bytes, const void* arguments) {
  // Each launch has another order, so that a result that depends on it differs between runs.
  static std::minstd_rand random;
  std::vector<long> order(blocks);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, random);
  std::vector<char> room(shared_bytes + 2 * kRedZone, -1);
  machine.shared = room.data() + kRedZone;
  Block block(threads);
  running = &block;
  for (const long index : order) {
    machine.block = index;
    std::memset(machine.shared, -1, shared_bytes);
    block.run(kernel, arguments, random);
  }
  std::memset(machine.shared, -1, shared_bytes);
  require(std::ranges::count(room, -1) == std::ssize(room), "a kernel wrote outside its shared memory");
}

}  // namespace emulator
