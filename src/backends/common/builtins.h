#pragma once

#include "backends/common/lowered.h"

namespace unbent {

std::optional<Lowered> lower_view(const Node& node, ScalarSource& sizes);
std::optional<Lowered> lower_sequence(const Node& node, ScalarSource& sizes);
std::optional<Lowered> lower_append(const Node& node);
/// For any Concat.
Lowered lower_as_append(const Node& node);

/// Whether the node is a Concat onto a loop's state.
bool is_append(const Node& node);

/// Makes an output of the Call the state, longer by `added` along an axis. That part is left unwritten.
void grow_state(const Call& call, const View& state, size_t output, int axis, int64_t added);

using Sizes = std::array<int64_t, kMaxRank>;

Sizes read_sizes(const Call& call, const std::vector<Scalar>& registers);

/// Copies `part` into `whole`, from `start` along an axis on.
void copy_into(const Device& device, const View& part, const View& whole, int axis, int64_t start);

}  // namespace unbent
