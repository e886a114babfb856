#include "cli/serve/classification.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/check.h"
#include "base/elements.h"
#include "base/shape.h"
#include "cli/serve/protocol.h"

namespace unbent::cli {
namespace {

/// Highest first, NaN last, and equal ones by their index.
template <class T>
std::vector<int64_t> highest_of(const T* values, int64_t classes, int64_t count) {
  std::vector<int64_t> order(classes);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::partial_sort(order, order.begin() + count, std::greater(), [&](int64_t at) {
    return std::isnan(values[at]) ? std::tuple(false, T(), -at) : std::tuple(true, values[at], -at);
  });
  order.resize(count);
  return order;
}

}  // namespace

Tensor classify(const Tensor& scores, uint64_t count, bool has_batch_axis,
                const std::vector<std::string>& labels) {
  const DType type = scores.dtype();
  if (!is_float(type) && !is_integer(type))
    fail("'classification' needs numbers, and the output has {}", type);
  const bool has_rows = has_batch_axis && scores.rank() > 0;
  const int64_t rows = has_rows ? scores.shape()[0] : 1;
  const int64_t classes = count_of(Extents(scores.shape()).subspan(has_rows ? 1 : 0));
  const auto kept = static_cast<int64_t>(std::min<uint64_t>(count, classes));
  const std::vector<double> reals = is_float(type) ? to_reals(scores) : std::vector<double>();
  const std::vector<int64_t> integers = is_float(type) ? std::vector<int64_t>() : to_integers(scores);

  std::vector<std::string> results;
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t first = row * classes;
    for (const int64_t index : is_float(type) ? highest_of(reals.data() + first, classes, kept)
                               : type == DType::U64
                                   ? highest_of(scores.data<uint64_t>() + first, classes, kept)
                                   : highest_of(integers.data() + first, classes, kept)) {
      results.push_back(fmt::format("{}:{}", element_text(scores, first + index), index));
      if (index < std::ssize(labels) && !labels[index].empty()) results.back() += ':' + labels[index];
    }
  }
  return Tensor::of_strings(has_rows ? Shape{rows, kept} : Shape{kept}, std::move(results));
}

}  // namespace unbent::cli
