#pragma once

#include <unbent/session.h>

namespace unbent {

/// How a token is chosen. The best is taken, unless `temperature`, `top_k` or `top_p` asks for a draw.
struct Sampling {
  /// Divides the logits. 0 takes the best token whatever else is set.
  std::optional<double> temperature;
  /// Draws among this many best tokens, and those that tie with the last. 0 means all.
  int64_t top_k = 0;
  /// Then among the fewest best tokens whose probabilities sum to this or more.
  std::optional<double> top_p;
  /// Divides the positive logits, and multiplies the negative ones, of tokens that the sequence has already.
  double repetition_penalty = 1;
  /// With none, each generator draws other tokens.
  std::optional<uint64_t> seed;
};

struct Prompt {
  /// Integers [batch, length].
  Tensor input_ids;
  /// Of the same shape, with 0 for padding, which may lie anywhere. Each sequence needs a token.
  std::optional<Tensor> attention_mask;
  int64_t max_new_tokens = 0;
};

/// For a model whose inputs and outputs do not have the usual names.
struct DecoderNames {
  /// The model's name for each of "input_ids", "attention_mask", "position_ids", "logits" and the like.
  std::map<std::string, std::string> names;
  /// For each input that is a cache, the output that is its next value.
  std::map<std::string, std::string> caches;

  bool operator==(const DecoderNames&) const = default;
};

struct GenerateOptions {
  /// A sequence ends with any of these tokens.
  std::vector<int64_t> eos_token_ids;
  /// Given for a sequence that has ended while others go on. By default the first of `eos_token_ids`.
  std::optional<int64_t> pad_token_id;
  Sampling sampling;
  /// The model's other inputs, such as an encoder's output, which are the same at each step. They are copied.
  Feed inputs;
  DecoderNames decoder;
  /// The most tokens of a prompt, over all its sequences, that one run of the model takes.
  int64_t prompt_piece = 512;
};

/// Makes tokens a step at a time, and owns the cache for them; `generate` makes one.
///
/// Generators share nothing but their session's weights and threads. Each is for one thread at a time.
class Generator {
 public:
  struct Impl;
  explicit Generator(std::unique_ptr<Impl> impl);
  Generator(Generator&&) noexcept;
  Generator& operator=(Generator&&) noexcept;
  ~Generator();

  /// The next token of each sequence, as int64 [batch]; or nothing once `max_new_tokens` are given or every
  /// sequence has ended. The first step reads the prompt. A step that throws, as when it is cancelled, may
  /// be asked for again. `interrupted` is also asked at the end of each step.
  std::optional<Tensor> next(const RunOptions& options = {});

  /// Goes on with more of each sequence, which follows the last token that `next` gave for it. Nothing that
  /// came before is computed again. A prompt that is refused changes nothing.
  void resume(const Prompt& prompt);

 private:
  std::unique_ptr<Impl> impl_;
};

/// For a model that is one step of a decoder: tokens and caches in, logits and caches out. Throws Error,
/// saying what to pass, if it cannot tell what an input is for. The first call compiles, and heeds `limits`.
Generator generate(const Session& session, const Prompt& prompt, const GenerateOptions& options = {},
                   const RunOptions& limits = {});

}  // namespace unbent
