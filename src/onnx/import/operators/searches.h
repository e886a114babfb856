#pragma once

#include "onnx/import/context.h"

// The importers of the nodes that stand for GreedySearch, Sampling, BeamSearch and WhisperBeamSearch, around
// and inside a Loop. Each node has the attributes of the search, its inputs in the order below, and then
// operands of its own. A row is one beam of one entry of the batch, but in a node that has the attribute
// `before_loop` all the beams of an entry share one.

namespace unbent::onnx::search {

/// Up to the temperature, as in WhisperBeamSearch.
enum Input : uint8_t {
  kSource,
  kMaxLength,
  kMinLength,
  kBeams,
  kReturned,
  kLengthPenalty,
  kRepetitionPenalty,
  kVocabularyMask,
  kFirstTokenMask,
  kAttentionMask,
  kDecoderPrompt,
  kTimestamps,
  kTemperature = 14,
  kPresenceMask,
  kSeed,
  kOperands,
};

/// The attribute model_type.
enum Kind : uint8_t { kDecoderOnly, kEncoderDecoder, kWhisper };

/// What passes from step to step besides the caches. A search with no beams has only the first two.
enum State : uint8_t {
  /// int32 [rows, length]
  kTokens,
  /// Bool [batch, 1]
  kDone,
  /// [batch, beams]
  kBeamScores,
  /// The best sequences that have ended, best first and padded: [batch, beams, length].
  kEndedTokens,
  /// [batch, beams], minus infinity where there is none yet.
  kEndedScores,
  kStates,
};

/// Gives the decoder's first tokens [batch, length], and the attention mask of the source.
void import_prompt(Context& c);
/// Gives each row of its operand once for each beam.
void import_repeat(Context& c);
/// From the first tokens, gives the states.
void import_begin(Context& c);
/// For as many rows as its operand has, a cache of the `shape` and `dtype` that the decoder declares.
void import_empty_cache(Context& c);
/// From the tokens and a cache, gives the decoder's tokens, and if there is no encoder its positions and
/// mask. The tokens are the last if `one_token`, all if `all_tokens`, and otherwise those that the cache
/// lacks.
void import_feed(Context& c);
/// From logits, states and caches, gives whether to go on, the next states and caches, and all the scores.
void import_step(Context& c);
/// From the states, gives the sequences and their scores.
void import_finish(Context& c);
/// From the first tokens, the stacked scores of the loop's steps and those of any step before, gives them
/// all.
void import_all_scores(Context& c);

}  // namespace unbent::onnx::search
