#pragma once

#include <set>

#include "compile/stages.h"
#include "generate/ports.h"

// Generating text. A Decoder is a session's model, understood (ports.h) and compiled for steps
// (step_model.h). A Batch is some sequences and their caches, and makes the inputs of each run. A Generator
// decides which of its sequences share a Batch, and has a Sampler choose their tokens.

namespace unbent::generation {

/// A step model, compiled.
class Step {
 public:
  Step(onnx::Model model, const Stages& whole);

  int device() const { return stages_.compiler().device(); }
  bool takes(const std::string& input) const { return inputs_.contains(input); }
  /// Each output is offered its buffer, unless that is null. Any number of threads may call it at once.
  std::vector<Datum> run(const Feed& feed, std::span<const Tensor* const> buffers, RunControl& control);

 private:
  Stages stages_;
  std::set<std::string> inputs_;
};

struct Decoder {
  /// `whole` must outlive it.
  Decoder(const Stages& whole, const DecoderNames& names);

  /// The file's own.
  const onnx::Model& model;
  Ports ports;
  /// Only a merged decoder has one: for sequences that have no cache yet.
  std::unique_ptr<Step> first;
  std::unique_ptr<Step> later;
  /// Whether it is known to take only one token a run once it has a cache, as exports that were traced with
  /// one may.
  mutable std::atomic<bool> extends_by_one = false;
};

/// The decoders of one session, by the names that callers gave. Safe to share between threads.
class Decoders {
 public:
  explicit Decoders(const Stages& stages) : stages_(stages) {}

  std::shared_ptr<const Decoder> find_or_make(const DecoderNames& names);

 private:
  using Cache = GuardedCache<const Decoder, DecoderNames>;

  static constexpr size_t kMostDecoders = 4;

  const Stages& stages_;
  Cache cache_{kMostDecoders};
};

/// What `generate` does. The generator keeps `decoders`, and so their session, alive.
Generator start(std::shared_ptr<Decoders> decoders, const Prompt& prompt, const GenerateOptions& options,
                const RunOptions& limits, size_t memory_limit);

}  // namespace unbent::generation
