#include "backends/common/timing_cache_v1.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <sstream>

namespace unbent {
namespace {

using Names = std::vector<std::string_view>;

constexpr std::string_view kRankMark = "rank:";

std::optional<size_t> number_of(std::string_view text) {
  size_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

/// The sizes between the brackets that `text` starts with.
std::vector<double> shape_in(std::string_view text) {
  std::istringstream list{std::string(text.substr(0, text.find(']')))};
  std::vector<double> shape;
  char mark = 0;
  for (double size = 0; list >> mark >> size;) shape.push_back(size);
  return shape;
}

/// The cost model of version 1 put its favourite first. A key is "conv [N, H, W, C] to [N, H, W, C] ...".
Names convolution_methods(std::string_view key, std::string_view machine) {
  if (key.find('[') == std::string_view::npos) return {};
  const std::vector<double> in = shape_in(key.substr(key.find('[')));
  const std::vector<double> out = shape_in(key.substr(key.rfind('[')));
  if (in.size() < 4 || out.size() != in.size()) return {};
  const double height = out.end()[-3];
  const double width = out.end()[-2];
  const double pixels = out[0] * height * width;
  const auto squares = [&](double side) {
    return out[0] * std::ceil(height / side) * std::ceil(width / side);
  };
  const auto winograd = [&](double side) {
    const double transforms = 12 / in.back() + 12 / out.back();
    return (side + 2) * (side + 2) * (std::max(squares(side), 16.0) + squares(side) * transforms);
  };
  const std::array costs{0.8 * (pixels * 9), winograd(2), winograd(4)};
  Names methods{"direct", "winograd2", "winograd4", "fresh-winograd4"};
  std::swap(methods[0], methods[std::ranges::min_element(costs) - costs.begin()]);
  if (machine.starts_with("avx512") && squares(4) >= 4 && squares(4) <= 30 &&
      in.back() * out.back() >= 128 * 128 && pixels >= 9 * squares(4)) {
    std::swap(methods.front(), methods.back());
  }
  return methods;
}

Names candidates_for(std::string_view key, std::string_view machine) {
  if (key.starts_with("linear ")) return {"modelled", "by-rows", "by-columns", "short-blocks", "tall-blocks"};
  return key.starts_with("conv ") ? convolution_methods(key, machine) : Names();
}

}  // namespace

TimingCache::Timings migrate_version1(const TimingCache::Timings& places, std::string_view machine) {
  TimingCache::Timings timings;
  for (const auto& [key, text] : places) {
    const std::optional<size_t> place = number_of(text);
    if (!place) continue;
    if (key.starts_with("cublaslt ")) timings[key] = std::string(kRankMark) + text;
    if (const Names names = candidates_for(key, machine); *place < names.size()) timings[key] = names[*place];
  }
  return timings;
}

std::optional<size_t> rank_in_version1(std::string_view name) {
  return name.starts_with(kRankMark) ? number_of(name.substr(kRankMark.size())) : std::nullopt;
}

}  // namespace unbent
