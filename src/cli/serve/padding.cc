#include "cli/serve/padding.h"

#include <unbent/compare.h>

#include <algorithm>
#include <array>
#include <random>

#include "base/check.h"
#include "base/elements.h"
#include "cli/serve/joining.h"

namespace unbent::cli {
namespace {

using Axes = Padding::Axes;

constexpr std::array<int64_t, 4> kTrialLengths = {2, 3, 6, 11};
/// Rows of mixed signs, negative ones and positive ones: a zero wins only some maxima and minima.
constexpr int64_t kTrialRows = 3;
/// For the open sizes that are neither rows nor the length.
constexpr int64_t kTrialSize = 4;
constexpr double kTrialSeconds = 30;
constexpr int64_t kBatchesPerTrial = 64;

bool is_open(const ValueInfo::Dimension& size) { return !std::holds_alternative<int64_t>(size); }

/// Only floats show a small leak: a label stays the same until, for some request, it does not.
bool agree(const Datum& joined, const Datum& alone, Precision precision) {
  const auto* tensor = std::get_if<Tensor>(&alone);
  if (tensor == nullptr || !is_float(tensor->dtype())) return false;
  const double tolerance = default_tolerance(size_of(tensor->dtype()) < 4 ? Precision::Fp16 : precision);
  return compare(joined, alone, tolerance / 4).mismatch.empty();
}

/// The axes that are named like the mask's second. Exporters often name each apart, so failing that, axis 1.
Axes length_axes(const std::vector<ValueInfo>& inputs, const ValueInfo& mask) {
  const ValueInfo::Dimension& length = mask.shape.value()[1];
  Axes found;
  for (const ValueInfo& input : inputs) {
    const std::vector<ValueInfo::Dimension>& shape = input.shape.value();
    std::vector<int> axes;
    for (int axis = 1; axis < std::ssize(shape); ++axis) {
      if (std::holds_alternative<std::string>(length) && shape[axis] == length) axes.push_back(axis);
    }
    if (axes.empty() && shape.size() > 1 && is_open(shape[1])) axes.push_back(1);
    if (!axes.empty()) found[input.name] = axes;
  }
  return found;
}

/// Integers are 0 or 1, which any table takes.
Tensor make_up(DType type, const Shape& shape, bool is_mask, std::minstd_rand& random) {
  const Tensor tensor(type, shape);
  std::uniform_real_distribution<double> uniform(-1, 1);
  for (int64_t i = 0; i < tensor.count(); ++i) {
    const int64_t row = i * kTrialRows / tensor.count();
    const double drawn = uniform(random);
    const double value = row == 0 ? drawn : std::copysign(drawn, row == 1 ? -1 : 1);
    set_real(tensor, i, is_mask ? 1 : is_float(type) ? value : static_cast<double>(drawn > 0));
  }
  return tensor;
}

/// Tries one input as the mask.
class Trial {
 public:
  Trial(const Session& session, const ValueInfo& mask)
      : inputs(length_axes(session.inputs(), mask)), session_(session), mask_(mask.name) {}

  /// The outputs that padding leaves as they are. Throws Error if the model refuses the inputs.
  Axes run() {
    std::vector<Feed> feeds;
    for (const int64_t length : kTrialLengths) {
      feeds.push_back(make_feed(length));
      alone_.push_back(answer(feeds.back()));
    }
    std::vector<const Feed*> parts;
    parts.reserve(feeds.size());
    for (const Feed& feed : feeds) parts.push_back(&feed);
    const Feed padded = join_rows(parts);
    const std::vector<Datum> with_zeros = answer(padded);
    // Only a mask still hides the padding when the other inputs have something there.
    for (const auto& [name, axes] : inputs) {
      if (name != mask_) fill_padding(std::get<Tensor>(padded.at(name)), axes);
    }
    const std::vector<Datum> with_ones = answer(padded);

    Axes outputs;
    for (size_t output = 0; output < with_zeros.size(); ++output) {
      const std::optional<std::vector<int>> axes = output_axes(output);
      if (axes && is_unchanged(output, *axes, with_zeros[output]) &&
          is_unchanged(output, *axes, with_ones[output]))
        outputs[session_.outputs()[output].name] = *axes;
    }
    return outputs;
  }

  const Axes inputs;

 private:
  std::vector<Datum> answer(const Feed& feed) const {
    return session_.run(feed, {}, {.timeout_seconds = kTrialSeconds});
  }

  Feed make_feed(int64_t length) {
    Feed feed;
    for (const ValueInfo& input : session_.inputs()) {
      Shape shape;
      for (const ValueInfo::Dimension& size : input.shape.value())
        shape.push_back(shape.empty() ? kTrialRows : is_open(size) ? kTrialSize : std::get<int64_t>(size));
      if (inputs.contains(input.name)) {
        for (const int axis : inputs.at(input.name)) shape[axis] = length;
      }
      feed[input.name] = make_up(input.dtype.value(), shape, input.name == mask_, random_);
    }
    return feed;
  }

  static void fill_padding(const Tensor& tensor, const std::vector<int>& axes) {
    for (int64_t i = 0; i < tensor.count(); ++i) {
      const int64_t length = kTrialLengths[i / tensor.strides()[0] / kTrialRows];
      const auto is_past = [&](int axis) {
        return i / tensor.strides()[axis] % tensor.shape()[axis] >= length;
      };
      if (std::ranges::any_of(axes, is_past)) set_real(tensor, i, 1);
    }
  }

  /// Those that had the length in every run alone. Nothing unless the output is a tensor with rows.
  std::optional<std::vector<int>> output_axes(size_t output) const {
    std::vector<int> axes;
    for (size_t run = 0; run < alone_.size(); ++run) {
      const auto* tensor = std::get_if<Tensor>(&alone_[run][output]);
      if (tensor == nullptr || tensor->rank() == 0 || tensor->shape()[0] != kTrialRows) return std::nullopt;
      for (int axis = 1; run == 0 && axis < tensor->rank(); ++axis) axes.push_back(axis);
      std::erase_if(axes, [&](int axis) {
        return axis >= tensor->rank() || tensor->shape()[axis] != kTrialLengths[run];
      });
    }
    return axes;
  }

  bool is_unchanged(size_t output, const std::vector<int>& axes, const Datum& joined) const {
    const auto* whole = std::get_if<Tensor>(&joined);
    if (whole == nullptr || whole->rank() == 0 || whole->shape()[0] != kTrialRows * std::ssize(alone_))
      return false;
    for (int64_t run = 0; run < std::ssize(alone_); ++run) {
      Shape shape = whole->shape();
      shape[0] = kTrialRows;
      for (const int axis : axes) {
        if (axis >= whole->rank() || shape[axis] != kTrialLengths.back()) return false;
        shape[axis] = kTrialLengths[run];
      }
      const Tensor part = corner_of(*whole, run * kTrialRows, shape);
      if (!agree(part, alone_[run][output], session_.precision())) return false;
      // NaN equals NaN here, and would hide any difference.
      if (std::ranges::any_of(to_reals(part), [](double value) { return std::isnan(value); })) return false;
    }
    return true;
  }

  const Session& session_;
  std::string mask_;
  std::minstd_rand random_;
  std::vector<std::vector<Datum>> alone_;
};

bool can_make_up(const ValueInfo& input) {
  return input.dtype && input.dtype != DType::String && !input.is_sequence && input.shape &&
         !input.shape->empty() && is_open(input.shape->front());
}

/// No trial is sure to take every way through them.
bool has_branches(const Session& session) {
  const Inspection inspection = session.inspect();
  return inspection.stages.size() != 1 || inspection.operator_counts.contains("If") ||
         inspection.operator_counts.contains("Loop");
}

}  // namespace

std::unique_ptr<Padding> Padding::find(const Session& session) {
  if (!std::ranges::all_of(session.inputs(), can_make_up)) return nullptr;
  Axes inputs;
  Axes outputs;
  std::vector<std::string> masks;
  for (const ValueInfo& mask : session.inputs()) {
    if (mask.shape.value().size() != 2 || !is_open(mask.shape.value()[1])) continue;
    Trial trial(session, mask);
    Axes unchanged;
    try {
      if (trial.inputs.size() > 1 && !has_branches(session)) unchanged = trial.run();
    } catch (const Error&) {
      continue;
    }
    if (unchanged.size() > outputs.size()) {
      inputs = trial.inputs;
      outputs = unchanged;
      masks.clear();
    }
    // Several may pass for the mask, as all do in a causal model.
    if (!unchanged.empty() && unchanged == outputs && trial.inputs == inputs) masks.push_back(mask.name);
  }
  return masks.empty() ? nullptr : std::make_unique<Padding>(inputs, outputs, masks, session.precision());
}

int64_t Padding::length_of(const Feed& feed, const std::vector<std::string>& outputs) const {
  if (has_failed_ || !std::ranges::all_of(outputs, [&](const auto& name) { return outputs_.contains(name); }))
    return 0;
  int64_t length = 0;
  for (const auto& [name, axes] : inputs_) {
    if (!feed.contains(name)) return 0;
    const auto& tensor = std::get<Tensor>(feed.at(name));
    for (const int axis : axes) {
      if (axis >= tensor.rank() || (length != 0 && length != tensor.shape()[axis])) return 0;
      length = tensor.shape()[axis];
    }
  }
  // A position that sees only masked ones attends to all alike, and so to the padding too.
  bool has_ones = false;
  for (const std::string& name : masks_) {
    const auto& mask = std::get<Tensor>(feed.at(name));
    if (mask.dtype() == DType::String) return 0;
    const std::vector<double> values = to_reals(mask);
    if (std::ranges::count(values, 0) > 0) return 0;
    has_ones = has_ones || std::ranges::count(values, 1) == std::ssize(values);
  }
  return has_ones ? length : 0;
}

bool Padding::is_length_axis(const std::string& input, int axis) const {
  return inputs_.contains(input) && std::ranges::count(inputs_.at(input), axis) > 0;
}

std::optional<Shape> Padding::cut(const std::string& output, Shape shape, int64_t longest,
                                  int64_t length) const {
  for (const int axis : outputs_.at(output)) {
    if (axis >= std::ssize(shape) || shape[axis] != longest) return std::nullopt;
    shape[axis] = length;
  }
  return shape;
}

bool Padding::wants_trial(int64_t shortest, int64_t longest) {
  const std::lock_guard lock(mutex_);
  return ++batches_ % kBatchesPerTrial == 0 || longest > std::ssize(crossed_) ||
         std::count(crossed_.begin() + shortest, crossed_.begin() + longest, false) > 0;
}

bool Padding::judge(int64_t shortest, int64_t longest, const std::vector<Datum>& joined,
                    const std::vector<Datum>& alone) {
  if (!std::ranges::equal(joined, alone,
                          [&](const Datum& a, const Datum& b) { return agree(a, b, precision_); })) {
    has_failed_ = true;
    return false;
  }
  const std::lock_guard lock(mutex_);
  crossed_.resize(std::max<size_t>(crossed_.size(), longest));
  std::fill(crossed_.begin() + shortest, crossed_.begin() + longest, true);
  return true;
}

}  // namespace unbent::cli
