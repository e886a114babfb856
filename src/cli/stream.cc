#include "cli/stream.h"

#include <unbent/stream.h>

#include <algorithm>
#include <charconv>

#include "base/check.h"
#include "base/shape.h"
#include "cli/feed.h"
#include "cli/model.h"

namespace unbent::cli {
namespace {

std::map<std::string, int> parse_axes(const std::vector<std::string>& arguments) {
  std::map<std::string, int> axes;
  for (const std::string& argument : arguments) {
    const size_t colon = argument.rfind(':');
    const char* end = argument.data() + argument.size();
    const auto [stop, error] =
        std::from_chars(argument.data() + (colon + 1), end, axes[argument.substr(0, colon)]);
    if (colon == std::string::npos || stop != end || error != std::errc())
      fail("--stream: expected NAME:AXIS, found '{}'", argument);
  }
  return axes;
}

/// A whole input, to be cut into chunks.
class Source {
 public:
  Source(const Feed& feed, const std::string& name, int axis) {
    const auto found = feed.find(name);
    const Tensor* whole = found != feed.end() ? std::get_if<Tensor>(&found->second) : nullptr;
    if (whole == nullptr) fail("missing input '{}'", name);
    if (axis < -whole->rank() || axis >= whole->rank()) fail("input '{}' has no axis {}", name, axis);
    whole_ = *whole;
    axis_ = axis < 0 ? axis + whole->rank() : axis;
  }

  int64_t length() const { return whole_.shape()[axis_]; }

  Tensor frames(int64_t first, int64_t most) const {
    Shape shape = whole_.shape();
    first = std::min(first, length());
    shape[axis_] = std::min(most, length() - first);
    const int64_t offset = first * whole_.strides()[axis_] * static_cast<int64_t>(size_of(whole_.dtype()));
    return Tensor::view(whole_.dtype(), std::move(shape), whole_.data() + offset, whole_.strides());
  }

 private:
  Tensor whole_;
  int axis_;
};

Tensor joined(const std::vector<Tensor>& pieces, int axis) {
  Shape shape = pieces.back().shape();
  shape[axis] = 0;
  for (const Tensor& piece : pieces) shape[axis] += piece.shape()[axis];
  const int64_t rows = count_of(Extents(shape).first(axis));
  Tensor whole(pieces.back().dtype(), std::move(shape));
  std::byte* next = whole.data();
  for (int64_t row = 0; row < rows; ++row) {
    for (const Tensor& piece : pieces)
      next = std::copy_n(piece.data() + row * (piece.bytes() / rows), piece.bytes() / rows, next);
  }
  return whole;
}

}  // namespace

void StreamFlags::declare(Flags& flags) {
  flags.option("--stream", "NAME:AXIS", axes_,
               "Feed this input a chunk at a time along its time axis, and join the outputs");
  flags.option("--chunk", "FRAMES", chunk_, "The length of those chunks (default: 1)");
}

std::vector<Datum> StreamFlags::run(const Session& session, const Feed& feed,
                                    const std::vector<ValueInfo>& chosen, const RunOptions& options) const {
  if (chunk_ < 1) fail("--chunk: expected 1 or more, found {}", chunk_);
  const std::map<std::string, int> axes = parse_axes(axes_);
  Stream stream = session.stream(axes);
  std::map<std::string, Source> sources;
  int64_t length = 1;
  for (const auto& [name, axis] : axes)
    length = std::max(length, sources.try_emplace(name, feed, name, axis).first->second.length());

  std::vector<std::vector<Tensor>> pieces(session.outputs().size());
  const auto keep = [&](std::vector<Tensor> outputs) {
    for (size_t i = 0; i < outputs.size(); ++i) pieces[i].push_back(std::move(outputs[i]));
  };
  const double start = now();
  for (int64_t first = 0; first < length; first += chunk_) {
    if (was_interrupted()) throw Cancelled("the stream was interrupted");
    if (options.timeout_seconds > 0 && now() - start > options.timeout_seconds)
      throw Cancelled("the stream passed its timeout");
    Feed chunks = first == 0 ? feed : Feed();
    for (const auto& [name, source] : sources) chunks[name] = source.frames(first, chunk_);
    keep(stream.push(chunks, options));
  }
  keep(stream.finish(options));

  std::vector<Datum> values;
  for (const ValueInfo& output : chosen) {
    const size_t i = index_of(session.outputs(), output.name, "output");
    const std::optional<int> axis = stream.output_axes()[i];
    values.emplace_back(axis ? joined(pieces[i], *axis) : pieces[i].back());
  }
  return values;
}

}  // namespace unbent::cli
