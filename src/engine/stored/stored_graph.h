#pragma once

#include "engine/stored/archive.h"
#include "ir/graph.h"

// A graph as bytes, for the release that wrote them.
//
// Kernels rely on facts for memory safety, and anyone can write a file. So facts are not stored: the reader
// infers them again, with their checks. What an If or a Loop claims of its results is proved, or else
// checked as the graph runs.

namespace unbent::ops {

/// Constants that lie within these dense tensors are stored as their place there.
using Weights = std::span<const Tensor>;

/// Introduces the symbols of the root's parameters, and of nothing else. The caller makes those.
void write_parameters(Encoder& out, const Graph& graph);
void read_parameters(Decoder& in, const Graph& graph);

/// Gives the bytes of the constants that it had to copy. Throws Unstorable.
size_t write_nodes(Encoder& out, const Graph& graph, Weights weights);
/// Adds to a graph that has its parameters.
void read_nodes(Decoder& in, Graph& graph, Weights weights);

/// The records of a region.
enum class Record : uint8_t { Node, If, Loop, Yield };
constexpr Record last_of(const Decoder& /*in*/, Record /*any*/) { return Record::Yield; }

/// How a number in the fact of a state, or of an If's output, is stored.
enum class Claim : uint8_t { Size, NewSymbol };
constexpr Claim last_of(const Decoder& /*in*/, Claim /*any*/) { return Claim::NewSymbol; }

/// In place of the number of an earlier value or source, or of a weight.
inline constexpr int64_t kNew = -1;

constexpr Elements::Rank last_of(const Decoder& /*in*/, Elements::Rank /*any*/) {
  return Elements::Rank::Mixed;
}

void members(auto& archive, Elements& elements) { archive(elements.rank, elements.shape); }

}  // namespace unbent::ops
