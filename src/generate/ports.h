#pragma once

#include <unbent/generate.h>

#include <array>

#include "onnx/model.h"

// What a decoder's inputs and outputs are for: found from their names, and from the nodes that read them.

namespace unbent::generation {

/// The inputs that a generator makes anew for each run.
enum class Role : uint8_t { Tokens, Mask, Positions, CachePositions, PastLength, LogitsToKeep, UsesCache };
inline constexpr size_t kRoles = 7;

/// An input that the next run takes from an output.
struct CachePort {
  enum class Kind : uint8_t {
    /// The output is the input and then the new positions, so both are views of the start of a buffer.
    Appended,
    /// The model writes the new positions into a buffer of any capacity, which is both input and output.
    Shared,
    /// Any other state: the output is passed back.
    Carried,
    /// The first run computes it from an encoder's output, and later ones only read it.
    Encoder,
  };

  static constexpr int kNoAxis = -1;
  static constexpr int64_t kUnknown = -1;

  bool has_buffer() const { return kind == Kind::Appended || kind == Kind::Shared; }

  ValueInfo past;
  std::string present;
  Kind kind = Kind::Carried;
  int batch_axis = kNoAxis;
  int length_axis = kNoAxis;
  /// Its shape for one sequence that has no tokens, with kUnknown for what the model leaves open.
  Shape blank;
};

struct Ports {
  /// Null if the model has none.
  const ValueInfo* find(Role role) const;
  /// Whether the generator makes this input.
  bool makes(const std::string& input) const;

  std::array<std::optional<ValueInfo>, kRoles> roles;
  std::string logits;
  std::vector<CachePort> caches;
  /// Whether one run can take several sequences.
  bool takes_batches = false;
  /// Whether it can take one more token of sequences whose lengths differ, and answer as for each alone.
  bool takes_padding = false;
};

/// From names alone: the caches have no kinds or shapes yet. Throws Error that says what to pass.
Ports find_ports(const onnx::Model& model, const DecoderNames& given);

/// Fills in the rest, from the model as it runs once it has a cache.
void classify_caches(const onnx::Model& model, Ports& ports);

/// Null if there is none.
const onnx::Port* find_port(const std::vector<onnx::Port>& ports, std::string_view name);

/// The quoted names, for a message. Only the first few, where there are many.
std::string listed(const std::vector<std::string>& names);

}  // namespace unbent::generation
