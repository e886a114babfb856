#pragma once

#include <algorithm>

#include "generate/decoder.h"

namespace unbent::generation {

/// A decoder, and what one generator's caller gave for its inputs.
struct Setup {
  /// Throws Error, saying what to pass, for an input that is missing or is not the caller's to give.
  Setup(std::shared_ptr<const Decoder> decoder, const Feed& given, int64_t sequences);

  std::shared_ptr<const Decoder> decoder;
  /// CachePort::blank for each cache, with nothing unknown.
  std::vector<Shape> blanks;
  /// The other inputs: those with a row for each sequence, and those that all sequences share.
  std::map<std::string, Tensor> by_row;
  Feed common;
};

/// Sequences that run together, and their caches. No cache has a gap: in an Appended one the sequences end
/// together, as under padding on the left, and in a Shared one they start together.
class Batch {
 public:
  /// A sequence, by its row in the prompt, and the batch that has its cache; null if it has none yet.
  struct Member {
    int64_t sequence = 0;
    const Batch* source = nullptr;
  };

  /// Copies the members' caches, with room for `more` positions after the longest. Either all have a cache or
  /// none does, and their lengths may differ only if the decoder takes padding.
  Batch(const Setup& setup, std::span<const Member> members, int64_t more, size_t memory_limit);

  const std::vector<int64_t>& sequences() const { return sequences_; }
  /// The tokens of a sequence that are in the cache: none, ever, if the model has no cache.
  int64_t length_of(int64_t sequence) const { return lengths_[row_of(sequence)]; }
  bool has_room(int64_t more) const { return width() + more <= capacity_; }

  /// Runs the model on as many tokens of each sequence, for which it must have room. Gives the logits
  /// [sequences, vocabulary] that follow them. If it throws, the batch is as it was.
  Tensor take(std::span<const int64_t> tokens, RunControl& control);
  /// Empties the caches.
  void clear();

 private:
  int64_t row_of(int64_t sequence) const;
  int64_t rows() const { return std::ssize(sequences_); }
  int64_t width() const { return std::ranges::max(lengths_); }
  /// The part of a cache that belongs to a row.
  Tensor part(size_t cache, int64_t row) const;
  Shape shape_for(size_t cache, const Member& first) const;
  /// A cache as the model takes or gives it, for sequences of this length.
  Tensor as_seen(size_t cache, int64_t length) const;
  Tensor make_input(Role role, const ValueInfo& declared, std::span<const int64_t> tokens) const;
  void update_feed(const Step& step, std::span<const int64_t> tokens);

  const Setup& setup_;
  const Ports& ports_;
  std::vector<int64_t> sequences_;
  std::vector<int64_t> lengths_;
  int64_t capacity_ = 0;
  std::vector<Tensor> caches_;
  Feed inputs_;
  /// Of the last step, which differs little from the next.
  Feed feed_;
  const Step* fed_ = nullptr;
};

}  // namespace unbent::generation
