// The instruction loop.

#include <algorithm>

#include "base/blanks.h"
#include "runtime/context.h"

namespace unbent {
namespace {

int64_t read_element(const View& view, int64_t index) {
  int64_t offset = view.is_dense() ? index : 0;
  for (int axis = view.rank() - 1; axis >= 0 && !view.is_dense(); --axis) {
    offset += index % view.dim(axis) * view.stride(axis);
    index /= view.dim(axis);
  }
  if (view.dtype() == DType::Bool) return view.as<uint8_t>()[offset] != 0 ? 1 : 0;
  return view.dtype() == DType::I64 ? view.as<int64_t>()[offset] : view.as<int32_t>()[offset];
}

[[noreturn]] void report(const Program::Failure& failure, const std::vector<int64_t>& scalars) {
  throw Error(fill_blanks(failure.message, failure.sizes.size(), [&](size_t i) {
    return std::to_string(scalars[static_cast<size_t>(failure.sizes[i])]);
  }));
}

}  // namespace

void Context::lay_out(int slot) {
  const Program::Slot& stated = program_.slots[slot];
  std::array<int64_t, kMaxRank> shape;
  View& view = views_[slot];
  bool is_done = view.was_made_row_major() && stated.memory_order.empty();
  for (int axis = 0; axis < stated.rank; ++axis) {
    shape[axis] = scalars_[static_cast<size_t>(stated.shape[axis])];
    is_done &= shape[axis] == view.shape()[axis];
  }
  if (!is_done) view.set_dense_layout(shape.data(), stated.memory_order);
}

void Context::copy_dense(View& to, const View& from) {
  HeldView copy(blocks_, from.dtype(), from.rank());
  copy.set_dense_layout(from.shape().data());
  if (from.dtype() == DType::String) return blocks_.adopt(to, borrow(from).clone());
  blocks_.allocate(copy);
  if (copy.count() > 0) device_.copy(from, copy);
  blocks_.share(to, copy);
}

void Context::run_profiled(int step, std::vector<KernelEvent>& events) {
  const Program::Step& stated = program_.steps[step];
  if (queue_) queue_->wait();
  const double start = now_seconds();
  stated.kernel->run(calls_[step]);
  if (queue_) queue_->wait();
  KernelEvent event{
      .step = reinterpret_cast<intptr_t>(&stated), .start_seconds = start, .seconds = now_seconds() - start};
  event.kernel = stated.name;
  event.flops = stated.kernel->flops(calls_[step]);
  for (const int source : stated.sources) event.sources.push_back(program_.sources[source]);
  events.push_back(std::move(event));
}

void Context::execute(Phase phase, RunControl& control) {
  const Instruction* current = nullptr;
  try {
    execute(program_.code[static_cast<size_t>(phase)], current, control);
    // What later runs will rely on must be known to be sound.
    if (queue_ && phase != Phase::PerRun) queue_->expect_no_fault();
  } catch (const LateError&) {
    throw;
  } catch (const Error& error) {
    if (current == nullptr || current->source < 0) throw;
    fail("node '{}': {}", program_.sources[current->source], error.what());
  }
}

void Context::execute(const std::vector<Instruction>& code, const Instruction*& current,
                      RunControl& control) {
  using Kind = Dim::Kind;
  // A step of a loop may take no longer than a poll.
  auto poll_now_and_then = [&control, steps = 0U]() mutable {
    if (++steps % 16 == 0) control.poll();
  };
  int64_t* const s = scalars_.data();
  View* const v = views_.data();
  std::vector<KernelEvent>* const events = control.profile();
  const Instruction* const end = code.data() + code.size();
  for (const Instruction* next = code.data(); next != end;) {
    const Instruction& i = *(current = next++);
    switch (i.opcode) {
      case Opcode::Add:
        s[i.a] = static_cast<int64_t>(static_cast<uint64_t>(s[i.b]) + s[i.c]);
        break;
      case Opcode::Subtract:
        s[i.a] = static_cast<int64_t>(static_cast<uint64_t>(s[i.b]) - s[i.c]);
        break;
      case Opcode::Multiply:
        s[i.a] = static_cast<int64_t>(static_cast<uint64_t>(s[i.b]) * s[i.c]);
        break;
      case Opcode::FloorDiv:
        s[i.a] = apply(Kind::FloorDiv, s[i.b], s[i.c]);
        break;
      case Opcode::Mod:
        s[i.a] = apply(Kind::Mod, s[i.b], s[i.c]);
        break;
      case Opcode::Min:
        s[i.a] = std::min(s[i.b], s[i.c]);
        break;
      case Opcode::Max:
        s[i.a] = std::max(s[i.b], s[i.c]);
        break;
      case Opcode::Less:
        s[i.a] = s[i.b] < s[i.c] ? 1 : 0;
        break;
      case Opcode::Equal:
        s[i.a] = s[i.b] == s[i.c] ? 1 : 0;
        break;
      case Opcode::Select:
        s[i.a] = s[i.b] != 0 ? s[i.c] : s[i.d];
        break;
      case Opcode::ReadSize:
        s[i.a] = v[i.b].dim(i.c);
        break;
      case Opcode::ReadElement:
        s[i.a] = queue_ ? fetch_element(v[i.b], i.c) : read_element(v[i.b], i.c);
        break;
      case Opcode::Require:
        if (s[i.a] == 0) report(program_.failures[i.b], scalars_);
        break;
      case Opcode::RequireLess:
        if (s[i.a] >= s[i.c]) report(program_.failures[i.b], scalars_);
        break;
      case Opcode::RequireNotLess:
        if (s[i.a] < s[i.c]) report(program_.failures[i.b], scalars_);
        break;
      case Opcode::Jump:
        poll_now_and_then();
        next = code.data() + i.b;
        if (queue_ && next <= current) queue_->end_trip();
        break;
      case Opcode::JumpUnless:
        if (s[i.a] == 0) next = code.data() + i.b;
        break;
      case Opcode::Allocate:
        lay_out(i.a);
        if (offers_.empty() || queue_ || !take_offer(i.a)) blocks_.allocate(v[i.a]);
        break;
      case Opcode::Share:
        blocks_.share(v[i.a], v[i.b]);
        break;
      case Opcode::Move:
        blocks_.share(v[i.a], v[i.b]);
        blocks_.release(v[i.b]);
        break;
      case Opcode::MakeDense:
        v[i.b].is_dense() ? blocks_.share(v[i.a], v[i.b]) : copy_dense(v[i.a], v[i.b]);
        break;
      case Opcode::MakeRows:
        v[i.b].has_rows() ? blocks_.share(v[i.a], v[i.b]) : copy_dense(v[i.a], v[i.b]);
        break;
      case Opcode::MakeUnique:
        if (View& view = v[i.a]; view.block == nullptr || view.block->references > 1 || !view.is_dense()) {
          copy_dense(view, view);
        }
        break;
      case Opcode::Release:
        blocks_.release(v[i.a]);
        break;
      case Opcode::Run:
        i.b != 0 ? control.poll() : poll_now_and_then();
        events == nullptr ? program_.steps[i.a].kernel->run(calls_[i.a]) : run_profiled(i.a, *events);
        break;
    }
  }
}

}  // namespace unbent
