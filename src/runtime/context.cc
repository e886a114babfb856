#include "runtime/context.h"

#include <algorithm>

#include "runtime/memory_plan.h"

namespace unbent {

Context::Context(const Program& program, WorkMutex& running_once)
    : program_(program),
      running_once_(running_once),
      queue_(program.device->open_queue()),
      device_(queue_ ? *queue_ : *program.device),
      blocks_(device_),
      temporaries_(MemoryAllowance::Counts::Temporaries, 0, [this] { return blocks_.bytes_in_use(); }),
      scalars_(program.scalars) {
  size_t room = 0;
  for (const Program::Slot& slot : program.slots) room += size_t{2} * slot.rank;
  layouts_.resize(room);
  int64_t* layout = layouts_.data();
  for (const Program::Slot& slot : program.slots) {
    View& view = views_.emplace_back(slot.dtype, slot.rank, layout);
    layout += ptrdiff_t{2} * slot.rank;
    if (slot.constant) blocks_.share(view, LocalView(*slot.constant));
  }
  const auto views_of = [&](const std::vector<int>& slots) {
    std::vector<View*> views(slots.size());
    std::ranges::transform(slots, views.begin(), [&](int slot) { return &views_[slot]; });
    return views;
  };
  for (const Program::Step& step : program.steps) {
    calls_.emplace_back(views_of(step.inputs), views_of(step.outputs), scalars_.data(), &blocks_, device_);
  }
  for (size_t output = 0; output < program.outputs.size(); ++output) {
    for (const int origin : program.outputs[output].origins) outputs_from_.emplace(origin, output);
  }
}

bool Context::bind(View& view, const Datum& input) {
  if (const auto* tensor = std::get_if<Tensor>(&input)) {
    UNBENT_CHECK(tensor->rank() == view.rank() && tensor->dtype() == view.dtype());
    const bool changed = !std::ranges::equal(view.shape(), tensor->shape());
    place(view, *tensor);
    return changed;
  }
  const auto& sequence = std::get<Sequence>(input);
  const int64_t length = std::ssize(sequence);
  const bool changed = view.dim(0) != length;
  view.set_dense_layout(&length);
  blocks_.assign(view, blocks_.new_sequence());
  for (const Tensor& tensor : sequence) {
    HeldView element(blocks_, tensor.dtype(), tensor.rank());
    place(element, tensor);
    blocks_.push(view.block, element);
  }
  return changed;
}

void Context::plan_arena() {
  std::vector<size_t> sizes;
  sizes.reserve(program_.reservations.size());
  for (const Program::Reservation& reservation : program_.reservations) {
    lay_out(reservation.slot);
    sizes.push_back(views_[reservation.slot].bytes());
  }
  if (queue_) {
    plan_lasting_rooms(sizes);
  } else if (!rooms_serve(rooms_, sizes)) {
    plan_rooms(rooms_for(sizes, rooms_));
  }
  for (size_t i = 0; i < sizes.size(); ++i)
    views_[program_.reservations[i].slot].data = arena_.get() + offsets_[i];
}

void Context::plan_rooms(std::vector<size_t> rooms) {
  rooms_.clear();
  MemoryPlan plan = plan_memory(program_.reservations, rooms);
  if (plan.bytes > arena_bytes_) grow_arena(plan.bytes);
  offsets_ = std::move(plan.offsets);
  rooms_ = std::move(rooms);
}

/// A device replays its work best at the same addresses, so rooms seldom grow, and shrink only to save much.
void Context::plan_lasting_rooms(std::vector<size_t> sizes) {
  constexpr size_t kMostAhead = size_t{16} << 20;
  constexpr size_t kMostUnused = size_t{256} << 20;
  for (size_t& size : sizes) size += Queue::spare_after(size);
  // Once a size has varied it will again, so it gets room ahead even if it shrank.
  if (has_lasting_rooms_ ? std::ranges::equal(sizes, rooms_, std::less_equal()) : sizes == rooms_) return;
  const bool is_first_change = !std::exchange(has_lasting_rooms_, !rooms_.empty());
  std::vector<size_t> rooms = sizes;
  for (size_t i = 0; i < rooms_.size(); ++i) {
    const size_t most = is_first_change ? std::max(sizes[i], rooms_[i]) : sizes[i];
    if (sizes[i] != rooms_[i]) rooms[i] = std::max(rooms_[i], most + std::min(most, kMostAhead));
  }
  const auto bytes_for = [&](std::span<const size_t> each) {
    return plan_memory(program_.reservations, each).bytes;
  };
  const size_t allowed = bytes_for(sizes) + std::min(kMostUnused, temporaries_.limit / 8);
  plan_rooms(std::move(bytes_for(rooms) <= std::max(allowed, arena_bytes_) ? rooms : sizes));
}

void Context::grow_arena(size_t bytes) {
  arena_.reset();
  blocks_.refund(std::exchange(arena_bytes_, 0));
  blocks_.charge(bytes);
  try {
    arena_ = device_.allocate(bytes);
  } catch (...) {
    blocks_.refund(bytes);
    throw;
  }
  arena_bytes_ = bytes;
}

void Context::release_all() {
  for (size_t slot = 0; slot < views_.size(); ++slot) {
    if (!program_.slots[slot].persists) blocks_.release(views_[slot]);
  }
}

std::vector<Datum> Context::run_phases(std::span<const Datum> inputs, RunControl& control) {
  const Phase due = std::exchange(due_, std::min(due_, Phase::PerShape));
  if (queue_) {
    blocks_.sort_spares();
    queue_->begin_run(control.options().stream, control.options().synchronize);
  }
  bool changed = false;
  for (size_t i = 0; i < inputs.size(); ++i) changed |= bind(views_[program_.inputs[i]], inputs[i]);
  if (due == Phase::Once) {
    run_once(control);
    due_ = Phase::PerShape;
  }
  if (changed || due != Phase::PerRun) {
    execute(Phase::PerShape, control);
    plan_arena();
  }
  due_ = Phase::PerRun;
  execute(Phase::PerRun, control);
  if (queue_) return send_outputs(control);
  std::vector<Datum> outputs;
  outputs.reserve(program_.outputs.size());
  for (size_t i = 0; i < program_.outputs.size(); ++i) {
    outputs.push_back(take_output(i, control));
    blocks_.release(views_[program_.outputs[i].slot]);
  }
  return outputs;
}

std::vector<Datum> Context::run(std::span<const Datum> inputs, std::span<const Tensor* const> buffers,
                                RunControl& control) {
  UNBENT_CHECK(inputs.size() == program_.inputs.size());
  offer(inputs, buffers);
  blocks_.begin_run(control.memory_limit());
  temporaries_.limit = control.memory_limit();
  const ScopedLimits limits(temporaries_);
  std::vector<Datum> outputs;
  try {
    outputs = run_phases(inputs, control);
  } catch (...) {
    release_all();
    for (Call& call : calls_) call.forget();
    blocks_.begin_run(control.memory_limit());
    blocks_.end_run();
    // What the device has yet to report came first, and may be the cause.
    if (queue_) queue_->wait();
    throw;
  }
  blocks_.end_run();
  return outputs;
}

}  // namespace unbent
