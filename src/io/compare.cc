#include <unbent/compare.h>

#include <algorithm>
#include <cmath>

#include "base/check.h"
#include "base/elements.h"
#include "base/shape.h"

namespace unbent {
namespace {

std::string text_at(const Tensor& dense, int64_t at) {
  if (dense.dtype() == DType::String) {
    const std::string* text = dense.data<const std::string*>()[at];
    return fmt::format("'{}'", text != nullptr ? *text : "");
  }
  if (is_float(dense.dtype())) return fmt::format("{:.9g}", real_at(dense, at));
  if (dense.dtype() == DType::U64) return std::to_string(static_cast<uint64_t>(integer_at(dense, at)));
  return std::to_string(integer_at(dense, at));
}

std::string difference(const Tensor& found, const Tensor& answer, int64_t at, int64_t wrong) {
  Shape index(answer.rank());
  int64_t rest = at;
  for (size_t axis = index.size(); axis-- > 0; rest /= answer.shape()[axis])
    index[axis] = rest % answer.shape()[axis];
  return fmt::format("{} of {} elements differ; at {} expected {}, found {}", wrong, answer.count(),
                     to_string(index), text_at(answer, at), text_at(found, at));
}

Comparison compare_exactly(const Tensor& found, const Tensor& answer) {
  int64_t first = 0;
  int64_t wrong = 0;
  for (int64_t at = 0; at < answer.count(); ++at) {
    const bool equal = answer.dtype() == DType::String ? text_at(found, at) == text_at(answer, at)
                                                       : integer_at(found, at) == integer_at(answer, at);
    if (!equal && wrong++ == 0) first = at;
  }
  return {wrong == 0 ? "" : difference(found, answer, first, wrong)};
}

Comparison compare_floats(const Tensor& found, const Tensor& answer, double tolerance) {
  const std::vector<double> ours = to_reals(found);
  const std::vector<double> right = to_reals(answer);
  double largest = 0;
  for (const double value : right)
    largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;

  double worst = 0;
  double worst_finite = 0;
  int64_t worst_at = 0;
  int64_t wrong = 0;
  for (int64_t at = 0; at < answer.count(); ++at) {
    if (ours[at] == right[at] || (std::isnan(ours[at]) && std::isnan(right[at]))) continue;
    const bool finite = std::isfinite(ours[at]) && std::isfinite(right[at]);
    const double off = finite ? std::abs(ours[at] - right[at]) : HUGE_VAL;
    if (finite) worst_finite = std::max(worst_finite, off);
    if (off > tolerance * largest) ++wrong;
    if (off > worst) std::tie(worst, worst_at) = std::pair(off, at);
  }
  const double error = worst_finite == 0 ? 0 : worst_finite / largest;
  if (wrong == 0) return {"", error};
  return {fmt::format("{} (error {:.1e}, tolerance {:.1e})", difference(found, answer, worst_at, wrong),
                      error, tolerance),
          error};
}

Comparison compare_sequences(const Sequence& found, const Sequence& answer, double tolerance) {
  Comparison all;
  for (size_t index = 0; index < answer.size() && all.mismatch.empty(); ++index) {
    const Comparison one = compare(found[index], answer[index], tolerance);
    all.error = std::max(all.error, one.error);
    if (!one.mismatch.empty()) all.mismatch = fmt::format("element {}: {}", index, one.mismatch);
  }
  return all;
}

}  // namespace

std::string describe(const Datum& value) {
  if (const auto* tensor = std::get_if<Tensor>(&value))
    return fmt::format("{}{}", tensor->dtype(), to_string(tensor->shape()));
  if (const auto* sequence = std::get_if<Sequence>(&value))
    return fmt::format("sequence of {}", sequence->size());
  return "absent";
}

Comparison compare(const Datum& found, const Datum& answer, double tolerance) {
  if (describe(found) != describe(answer))
    return {fmt::format("expected {}, found {}", describe(answer), describe(found))};
  if (const auto* sequence = std::get_if<Sequence>(&answer))
    return compare_sequences(std::get<Sequence>(found), *sequence, tolerance);
  if (std::holds_alternative<std::monostate>(answer)) return {};
  const Tensor ours = std::get<Tensor>(found).dense();
  const Tensor right = std::get<Tensor>(answer).dense();
  return is_float(right.dtype()) ? compare_floats(ours, right, tolerance) : compare_exactly(ours, right);
}

}  // namespace unbent
