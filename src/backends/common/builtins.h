#pragma once

#include "backends/common/lowered.h"

namespace unbent {

std::optional<Lowered> lower_view(const Node& node, ScalarSource& sizes);
std::optional<Lowered> lower_sequence(const Node& node, ScalarSource& sizes);
std::optional<Lowered> lower_append(const Node& node);
/// For any Concat.
Lowered lower_as_append(const Node& node);

using Sizes = std::array<int64_t, kMaxRank>;

Sizes read_sizes(const Call& call, const std::vector<Scalar>& registers);

/// Copies `part` into `whole`, from `start` along an axis on.
void copy_into(const Device& device, const View& part, const View& whole, int axis, int64_t start);

}  // namespace unbent
