#include "cli/serve/batching.h"

#include <algorithm>

#include "base/elements.h"

namespace unbent::cli {
namespace {

bool is_all_ones(const Tensor& mask) {
  return mask.dtype() != DType::String && std::ranges::count(to_reals(mask), 1) == mask.count();
}

}  // namespace

bool may_join_rows(const Batching& batching, const Feed& feed, const std::vector<std::string>& outputs) {
  // Where the file does not declare the rows, there is only the word of whoever asked for batches.
  if (batching.outputs.empty()) return true;
  return batching.covers_rows(feed) && std::ranges::all_of(outputs, [&](const std::string& name) {
           return batching.outputs.contains(name) && batching.outputs.at(name).joins_rows;
         });
}

int64_t paddable_length(const Batching& batching, const Feed& feed, const std::vector<std::string>& outputs) {
  int64_t length = 0;
  for (const auto& [name, axes] : batching.length_axes) {
    if (!feed.contains(name)) return 0;
    const auto& tensor = std::get<Tensor>(feed.at(name));
    for (const int axis : axes) {
      if (axis >= tensor.rank() || (length != 0 && length != tensor.shape()[axis])) return 0;
      length = tensor.shape()[axis];
    }
  }
  const auto are_ones = [&](const std::vector<std::string>& masks) {
    return std::ranges::all_of(
        masks, [&](const auto& name) { return is_all_ones(std::get<Tensor>(feed.at(name))); });
  };
  const auto is_proved = [&](const std::string& name) {
    return batching.outputs.contains(name) && std::ranges::any_of(batching.outputs.at(name).masks, are_ones);
  };
  return length > 0 && std::ranges::all_of(outputs, is_proved) && batching.covers_lengths(feed) ? length : 0;
}

bool is_length_axis(const Batching& batching, const std::string& input, int axis) {
  return batching.length_axes.contains(input) && std::ranges::count(batching.length_axes.at(input), axis) > 0;
}

}  // namespace unbent::cli
