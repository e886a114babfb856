#pragma once

#include <unbent/session.h>

namespace unbent {

/// Runs a model on inputs that arrive a chunk at a time; `Session::stream` makes one. Joined along their
/// time axes, the outputs are those of one run on the whole input.
///
/// Streams share nothing but their session's weights and threads. Each is for one thread at a time.
class Stream {
 public:
  struct Impl;
  explicit Stream(std::unique_ptr<Impl> impl);
  Stream(Stream&&) noexcept;
  Stream& operator=(Stream&&) noexcept;
  ~Stream();

  /// Takes the next frames of each streamed input, as many of each, and gives the frames of each output
  /// that are now known. The first push also takes the other inputs, and fixes every size but time.
  ///
  /// A feed that is refused changes nothing. After any other error, only `reset` may follow.
  std::vector<Tensor> push(const Feed& feed, const RunOptions& options = {});

  /// Ends the input and gives the rest of each output. Only `reset` may follow.
  std::vector<Tensor> finish(const RunOptions& options = {});

  /// Starts over.
  void reset();

  /// How many frames of input must follow the one at which an output frame starts, for that to be known.
  int64_t delay() const;

  /// The time axis of each output. One that has none, such as a final state, has the shape [0] until
  /// `finish` gives it.
  const std::vector<std::optional<int>>& output_axes() const;

 private:
  std::unique_ptr<Impl> impl_;
};

}  // namespace unbent
