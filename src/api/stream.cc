#include <algorithm>

#include "base/platform/float_mode.h"
#include "base/shape.h"
#include "compile/feed.h"
#include "stream/flow.h"
#include "stream/plans.h"

namespace unbent {
namespace {

int find_input(const onnx::Model& model, const std::string& name) {
  const std::vector<onnx::Port>& inputs = model.graph.inputs;
  const auto found =
      std::ranges::find_if(inputs, [&](const onnx::Port& port) { return port.declared.name == name; });
  if (found == inputs.end()) fail("the model has no input '{}'", name);
  return static_cast<int>(found - inputs.begin());
}

const Tensor& tensor_of(const std::string& name, const Datum& datum) {
  const auto* tensor = std::get_if<Tensor>(&datum);
  if (tensor == nullptr || tensor->dtype() == DType::String)
    fail("input '{}': a stream takes only tensors of numbers", name);
  return *tensor;
}

Tensor with_length(const Tensor& chunk, int axis, int64_t length) {
  Shape shape = chunk.shape();
  shape[axis] = length;
  return stream::repeated(chunk.dtype(), std::move(shape));
}

bool are_equal(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && a.shape() == b.shape() &&
         std::memcmp(a.dense().data(), b.dense().data(), a.bytes()) == 0;
}

}  // namespace

struct Stream::Impl {
  enum class Phase : uint8_t { Open, Finished, Failed };

  struct Chunks {
    std::map<int, const Tensor*> tensors;
    int64_t length = 0;
  };

  const ValueInfo& declared(int input) const { return plans->model().graph.inputs[input].declared; }

  void expect_open() const {
    if (phase == Phase::Open) return;
    fail("the stream has {}; reset() starts it over", phase == Phase::Finished ? "finished" : "failed");
  }

  Chunks chunks_of(const Feed& feed) const {
    Chunks chunks;
    for (const auto& [input, axis] : axes) {
      const ValueInfo& info = declared(input);
      const auto found = feed.find(info.name);
      if (found == feed.end()) fail("missing input '{}'", info.name);
      const Tensor& chunk = tensor_of(info.name, found->second);
      const size_t rank = info.shape ? info.shape->size() : 0;
      if (chunk.shape().size() != rank)
        fail("input '{}': expected rank {}, found {}", info.name, rank, chunk.rank());
      const int64_t length = chunk.shape()[axis];
      if (!chunks.tensors.empty() && length != chunks.length) {
        fail("input '{}': expected {} frames, as the other streamed inputs have, found {}", info.name,
             chunks.length, length);
      }
      chunks.tensors[input] = &chunk;
      chunks.length = length;
    }
    return chunks;
  }

  void begin(const Feed& feed, const Chunks& chunks) {
    // A length that the model declares is one that it was exported with, and no limit on a stream.
    Feed declared_feed = feed;
    for (const auto& [input, chunk] : chunks.tensors) {
      const ValueInfo& info = declared(input);
      const int axis = axes.at(input);
      const auto* length = info.shape ? std::get_if<int64_t>(&(*info.shape)[axis]) : nullptr;
      if (length != nullptr) declared_feed[info.name] = with_length(*chunk, axis, *length);
    }
    std::vector<Datum> inputs = order_feed(plans->model(), declared_feed);
    for (int input = 0; input < std::ssize(inputs); ++input) {
      if (std::holds_alternative<std::monostate>(inputs[input])) continue;
      const Tensor& given = tensor_of(declared(input).name, inputs[input]);
      inputs[input] =
          axes.contains(input) ? with_length(given, axes.at(input), stream::Clock::kLong) : given.clone();
    }
    const std::shared_ptr<const stream::Plan> chosen = plans->plan(axes, inputs);
    if (chosen->outline.output_axes != draft->outline.output_axes) {
      fail("cannot stream the model: the time axes of its outputs depend on the shapes of its inputs");
    }
    flow = std::make_unique<stream::Flow>(chosen, inputs);
    first_inputs = std::move(inputs);
  }

  void expect_like_first(const Feed& feed) const {
    for (const auto& [name, datum] : feed) {
      const int input = find_input(plans->model(), name);
      const auto* first = std::get_if<Tensor>(&first_inputs[input]);
      const auto axis = axes.find(input);
      if (axis == axes.end()) {
        if (first == nullptr || !are_equal(*first, tensor_of(name, datum)))
          fail("input '{}' is not streamed, so it cannot change", name);
        continue;
      }
      const auto& chunk = std::get<Tensor>(datum);
      Shape expected = first->shape();
      expected[axis->second] = chunk.shape()[axis->second];
      if (chunk.dtype() != first->dtype() || chunk.shape() != expected) {
        fail("input '{}': expected {}{}, as in the first push, found {}{}", name, first->dtype(),
             to_string(expected), chunk.dtype(), to_string(chunk.shape()));
      }
    }
  }

  std::shared_ptr<stream::Plans> plans;
  stream::Axes axes;
  size_t memory_limit;
  std::shared_ptr<const stream::Plan> draft;
  Phase phase = Phase::Open;
  /// Both come with the first push.
  std::unique_ptr<stream::Flow> flow;
  std::vector<Datum> first_inputs;
};

Stream stream::open(std::shared_ptr<Plans> plans, const std::map<std::string, int>& axes,
                    size_t memory_limit) {
  const DefaultFloatMode mode;
  if (axes.empty()) fail("a stream needs an input and its time axis");
  auto impl =
      std::make_unique<Stream::Impl>(Stream::Impl{.plans = std::move(plans), .memory_limit = memory_limit});
  for (const auto& [name, axis] : axes) {
    const int input = find_input(impl->plans->model(), name);
    const auto& shape = impl->declared(input).shape;
    const int rank = shape ? static_cast<int>(shape->size()) : 0;
    if (axis < -rank || axis >= rank) fail("input '{}' has no axis {}: it declares {}", name, axis, rank);
    impl->axes[input] = axis < 0 ? axis + rank : axis;
  }
  impl->draft = impl->plans->draft(impl->axes);
  return Stream(std::move(impl));
}

Stream::Stream(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Stream::Stream(Stream&&) noexcept = default;
Stream& Stream::operator=(Stream&&) noexcept = default;
Stream::~Stream() = default;

std::vector<Tensor> Stream::push(const Feed& feed, const RunOptions& options) {
  const DefaultFloatMode mode;
  impl_->expect_open();
  std::vector<Tensor> outputs;
  with_control(options, impl_->memory_limit, [&](RunControl& control) {
    Feed admitted = feed;
    for (auto& [name, datum] : admitted) impl_->plans->compiler().admit(datum, options);
    const Impl::Chunks chunks = impl_->chunks_of(admitted);
    impl_->flow ? impl_->expect_like_first(admitted) : impl_->begin(admitted, chunks);
    impl_->phase = Impl::Phase::Failed;
    outputs = impl_->flow->push(chunks.tensors, chunks.length, control);
  });
  impl_->phase = Impl::Phase::Open;
  return outputs;
}

std::vector<Tensor> Stream::finish(const RunOptions& options) {
  const DefaultFloatMode mode;
  impl_->expect_open();
  impl_->phase = Impl::Phase::Failed;
  std::vector<Tensor> outputs;
  with_control(options, impl_->memory_limit, [&](RunControl& control) {
    outputs = impl_->flow ? impl_->flow->finish(control) : impl_->draft->outline.nothing;
  });
  impl_->phase = Impl::Phase::Finished;
  return outputs;
}

void Stream::reset() {
  impl_->flow.reset();
  impl_->first_inputs.clear();
  impl_->phase = Impl::Phase::Open;
}

int64_t Stream::delay() const { return impl_->draft->outline.delay; }

const std::vector<std::optional<int>>& Stream::output_axes() const {
  return impl_->draft->outline.output_axes;
}

}  // namespace unbent
