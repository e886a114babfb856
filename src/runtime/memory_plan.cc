#include "runtime/memory_plan.h"

#include <algorithm>
#include <queue>
#include <set>

#include "base/memory.h"

namespace unbent {
namespace {

/// Follows, through views, the memory of each candidate to its last use.
class Lifetimes {
 public:
  Lifetimes(size_t slots, const std::vector<int>& candidates) : sees_(slots), spans_(slots) {
    for (const int slot : candidates) sees_[slot] = {slot};
  }

  /// The instruction is at `time`, and no loop around it goes on past `until`.
  void note(const Program& program, const Instruction& i, int time, int until) {
    if (i.opcode == Opcode::Allocate && !sees_[i.a].empty()) spans_[i.a] = {i.a, time, time};
    if (i.opcode == Opcode::ReadElement) use(i.b, until);
    if (i.opcode == Opcode::Share || i.opcode == Opcode::Move) lose(i.b);
    if (i.opcode == Opcode::MakeDense || i.opcode == Opcode::MakeRows) sees_[i.a] = sees_[i.b];
    if (i.opcode != Opcode::Run) return;
    const Program::Step& step = program.steps[i.a];
    for (const int output : step.outputs) use(output, until);
    for (const int input : step.inputs) {
      step.keeps ? lose(input) : use(input, until);
      for (size_t k = 0; step.aliases && k < step.outputs.size(); ++k) {
        sees_[step.outputs[k]].insert(sees_[step.outputs[k]].end(), sees_[input].begin(), sees_[input].end());
      }
    }
  }

  const std::optional<Program::Reservation>& of(int slot) const { return spans_[slot]; }

 private:
  void use(int slot, int time) {
    for (const int owner : sees_[slot]) {
      if (std::optional<Program::Reservation>& span = spans_[owner]) span->last = std::max(span->last, time);
    }
  }

  void lose(int slot) {
    for (const int owner : sees_[slot]) spans_[owner].reset();
  }

  std::vector<std::vector<int>> sees_;
  std::vector<std::optional<Program::Reservation>> spans_;
};

bool is_jump(const Instruction& i) { return i.opcode == Opcode::Jump || i.opcode == Opcode::JumpUnless; }

/// The spare lines keep tensors of one round size off the same cache sets.
size_t room_for(size_t bytes) { return (bytes / (2 * kAlignment) + 2) * 2 * kAlignment; }

/// The most that a room may exceed this size by. It is little beside the work on a tensor that is large.
size_t slack_for(size_t bytes) {
  constexpr size_t kLeast = 256;
  constexpr size_t kMost = size_t{256} << 10;
  return std::clamp(bytes / 8, kLeast, kMost);
}

/// What is in use, by the last time that it is.
class Leases {
 public:
  void add(int last, size_t index) { queue_.emplace(last, index); }

  /// Takes out one that is over before `time`.
  std::optional<size_t> expire(int time) {
    if (queue_.empty() || queue_.top().first >= time) return std::nullopt;
    const size_t index = queue_.top().second;
    queue_.pop();
    return index;
  }

 private:
  using Lease = std::pair<int, size_t>;
  std::priority_queue<Lease, std::vector<Lease>, std::greater<>> queue_;
};

/// The free ranges of an arena that has no end.
class Gaps {
 public:
  /// From the lowest gap that fits: it is the likeliest to be still in cache.
  size_t take(size_t size) {
    const auto gap =
        std::ranges::find_if(gaps_, [&](const Gap& each) { return each.end - each.begin >= size; });
    const size_t begin = std::exchange(gap->begin, gap->begin + size);
    if (gap->begin == gap->end) gaps_.erase(gap);
    return begin;
  }

  void give_back(size_t begin, size_t size) {
    auto gap = std::ranges::lower_bound(gaps_, begin, {}, &Gap::begin);
    if (gap->begin != begin + size) gap = gaps_.insert(gap, {begin, begin + size});
    gap->begin = begin;
    if (gap == gaps_.begin() || gap[-1].end != begin) return;
    gap[-1].end = gap->end;
    gaps_.erase(gap);
  }

 private:
  struct Gap {
    size_t begin;
    size_t end;
  };

  std::vector<Gap> gaps_{{0, SIZE_MAX}};
};

/// As tightly as a first fit allows.
MemoryPlan pack(std::span<const Program::Reservation> reservations, std::span<const size_t> sizes) {
  constexpr size_t kLargestArena = size_t{1} << 60;
  MemoryPlan plan;
  Gaps gaps;
  Leases leases;
  for (size_t i = 0; i < reservations.size(); ++i) {
    while (const std::optional<size_t> over = leases.expire(reservations[i].first))
      gaps.give_back(plan.offsets[*over], room_for(sizes[*over]));
    const size_t size = room_for(sizes[i]);
    const size_t begin = gaps.take(size);
    leases.add(reservations[i].last, i);
    plan.offsets.push_back(begin);
    plan.bytes = std::max(plan.bytes, begin + size);
    if (plan.bytes > kLargestArena)
      fail("out of memory: the tensors of this run take over {} bytes", kLargestArena);
  }
  return plan;
}

/// Tensors that take turns on a shelf share its midpoint. Two threads cut each of them there, so memory
/// stays with one thread; between cores that share no cache, handing it over costs more than most kernels.
MemoryPlan shelve(std::span<const Program::Reservation> reservations, std::span<const size_t> sizes) {
  struct Shelf {
    size_t size = 0;
    size_t middle = 0;
  };
  std::vector<Shelf> shelves;
  std::vector<size_t> places;
  // The size and place of each free shelf.
  std::set<std::pair<size_t, size_t>> vacant;
  Leases leases;
  for (size_t i = 0; i < reservations.size(); ++i) {
    while (const std::optional<size_t> place = leases.expire(reservations[i].first))
      vacant.emplace(shelves[*place].size, *place);
    const size_t size = room_for(sizes[i]);
    size_t place = shelves.size();
    if (vacant.empty()) {
      shelves.emplace_back();
    } else {
      // The smallest that is large enough, else the largest.
      place = vacant.extract(vacant.lower_bound({std::min(size, vacant.rbegin()->first), 0})).value().second;
    }
    shelves[place].size = std::max(shelves[place].size, size);
    leases.add(reservations[i].last, place);
    places.push_back(place);
  }
  MemoryPlan plan;
  for (Shelf& shelf : shelves) {
    shelf.middle = plan.bytes + shelf.size / 2;
    plan.bytes += shelf.size;
  }
  for (size_t i = 0; i < places.size(); ++i)
    plan.offsets.push_back(shelves[places[i]].middle - room_for(sizes[i]) / 2);
  return plan;
}

}  // namespace

void reserve_arena(Program& program, const std::vector<int>& candidates) {
  std::vector<Instruction>& code = program.code[static_cast<size_t>(Phase::PerRun)];
  Lifetimes lifetimes(program.slots.size(), candidates);
  // A loop starts with a jump past its end.
  for (int time = 0, until = 0; time < std::ssize(code); ++time) {
    until = std::max({until, time, is_jump(code[time]) ? code[time].b - 1 : 0});
    lifetimes.note(program, code[time], time, until);
  }
  for (const int slot : candidates) {
    if (const std::optional<Program::Reservation>& span = lifetimes.of(slot))
      program.reservations.push_back(*span);
  }

  std::vector<Instruction> kept;
  std::vector<int> new_place;
  for (const Instruction& i : code) {
    new_place.push_back(static_cast<int>(kept.size()));
    if ((i.opcode != Opcode::Allocate && i.opcode != Opcode::Release) || !lifetimes.of(i.a))
      kept.push_back(i);
  }
  new_place.push_back(static_cast<int>(kept.size()));
  for (Instruction& i : kept) i.b = is_jump(i) ? new_place[i.b] : i.b;
  code = std::move(kept);
}

bool rooms_serve(std::span<const size_t> rooms, std::span<const size_t> sizes) {
  return std::ranges::equal(
      rooms, sizes, [](size_t room, size_t size) { return size <= room && room - size <= slack_for(size); });
}

std::vector<size_t> rooms_for(std::span<const size_t> sizes, std::span<const size_t> earlier) {
  std::vector<size_t> rooms(sizes.begin(), sizes.end());
  for (size_t i = 0; i < earlier.size(); ++i) {
    const size_t change = std::max(sizes[i], earlier[i]) - std::min(sizes[i], earlier[i]);
    if (change > 0 && change <= slack_for(sizes[i])) rooms[i] += slack_for(sizes[i]);
  }
  return rooms;
}

MemoryPlan plan_memory(std::span<const Program::Reservation> reservations, std::span<const size_t> sizes) {
  // Larger tensors leave the caches anyway, and their room is worth more.
  constexpr size_t kLargestShelved = size_t{64} << 20;
  MemoryPlan packed = pack(reservations, sizes);
  if (packed.bytes > kLargestShelved) return packed;
  MemoryPlan shelved = shelve(reservations, sizes);
  return shelved.bytes <= packed.bytes + packed.bytes / 2 ? shelved : packed;
}

}  // namespace unbent
