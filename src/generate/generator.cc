#include <list>

#include "base/check.h"
#include "base/elements.h"
#include "base/platform/float_mode.h"
#include "base/shape.h"
#include "generate/batch.h"
#include "generate/sampler.h"

namespace unbent {
namespace {

using generation::Batch;
using Tokens = std::vector<int64_t>;

/// The tokens of each sequence, without padding.
std::vector<Tokens> read_prompt(const Prompt& prompt) {
  const Tensor& ids = prompt.input_ids;
  if (!is_integer(ids.dtype()) || ids.rank() != 2 || ids.count() == 0) {
    fail("input_ids: expected integers [batch, length] that are not empty, found {}{}", ids.dtype(),
         to_string(ids.shape()));
  }
  if (prompt.attention_mask && prompt.attention_mask->shape() != ids.shape()) {
    fail("attention_mask: expected the shape {}, as input_ids has, found {}", to_string(ids.shape()),
         to_string(prompt.attention_mask->shape()));
  }
  if (prompt.max_new_tokens < 0) fail("max_new_tokens: expected 0 or more, found {}", prompt.max_new_tokens);
  const Tokens all = to_integers(ids.dense());
  const std::vector<double> mask =
      prompt.attention_mask ? to_reals(prompt.attention_mask->dense()) : std::vector<double>(all.size(), 1);
  std::vector<Tokens> sequences(ids.shape()[0]);
  for (size_t i = 0; i < all.size(); ++i) {
    if (mask[i] == 0) continue;
    if (mask[i] != 1) fail("attention_mask: expected 0 or 1, found {}", mask[i]);
    if (all[i] < 0) fail("input_ids: expected tokens of 0 or more, found {}", all[i]);
    sequences[i / ids.shape()[1]].push_back(all[i]);
  }
  if (const auto empty = std::ranges::find(sequences, Tokens()); empty != sequences.end())
    fail("attention_mask: expected a token in each sequence, found none in row {}",
         empty - sequences.begin());
  return sequences;
}

}  // namespace

struct Generator::Impl {
  struct Sequence {
    /// Prompts and replies. Those past its batch's length are yet to be run.
    Tokens tokens;
    Batch* batch = nullptr;
    bool has_ended = false;
    /// Its token for this step, which waits for those of the other batches.
    std::optional<int64_t> chosen;
  };

  Impl(std::shared_ptr<generation::Decoders> decoders, const GenerateOptions& options, int64_t batch,
       size_t memory_limit)
      : decoders(std::move(decoders)),
        sampler(options.sampling),
        setup(this->decoders->find_or_make(options.decoder), options.inputs, batch),
        eos(options.eos_token_ids),
        pad(options.pad_token_id.value_or(eos.empty() ? 0 : eos.front())),
        prompt_piece(options.prompt_piece),
        memory_limit(memory_limit),
        sequences(batch) {}

  const generation::Ports& ports() const { return setup.decoder->ports; }

  int64_t cached(int64_t index) const {
    return sequences[index].batch != nullptr ? sequences[index].batch->length_of(index) : 0;
  }

  int64_t pending(int64_t index) const {
    const Sequence& sequence = sequences[index];
    return sequence.has_ended || sequence.chosen ? 0 : std::ssize(sequence.tokens) - cached(index);
  }

  void add(const std::vector<Tokens>& prompts, int64_t max_new_tokens) {
    for (size_t i = 0; i < sequences.size(); ++i) {
      Sequence& sequence = sequences[i];
      sequence.tokens.insert(sequence.tokens.end(), prompts[i].begin(), prompts[i].end());
      sequence.has_ended = false;
      sequence.chosen.reset();
    }
    steps_left = max_new_tokens;
  }

  /// The sequences of each run of this step. Padding is never run: prompts share a run only if they are as
  /// long, and a sequence that has ended waits alone.
  std::vector<std::vector<int64_t>> groups() const {
    constexpr int64_t kAnyLength = -1;
    std::vector<std::vector<int64_t>> groups;
    std::map<std::pair<int64_t, int64_t>, size_t> places;
    for (int64_t index = 0; index < std::ssize(sequences); ++index) {
      size_t place = groups.size();
      if (ports().takes_batches && pending(index) > 0) {
        const bool pads = ports().takes_padding && pending(index) == 1 && cached(index) > 0;
        place = places.try_emplace({pending(index), pads ? kAnyLength : cached(index)}, place).first->second;
      }
      if (place == groups.size()) groups.emplace_back();
      groups[place].push_back(index);
    }
    return groups;
  }

  /// Gives each group a batch of its own, with room for this step. Only a new batch copies caches.
  void regroup(size_t limit) {
    constexpr int64_t kLeastSpare = 256;
    for (const std::vector<int64_t>& group : groups()) {
      const int64_t count = pending(group.front());
      const Batch* current = sequences[group.front()].batch;
      const auto is_there = [&](int64_t index) { return sequences[index].batch == current; };
      if (current != nullptr && current->sequences() == group && std::ranges::all_of(group, is_there) &&
          current->has_room(count))
        continue;
      std::vector<Batch::Member> members;
      int64_t longest = 0;
      for (const int64_t index : group) {
        members.push_back({index, sequences[index].batch});
        longest = std::max(longest, cached(index) + count);
      }
      // The limit on tokens may be far more than will ever be made.
      const int64_t spare = count == 0 ? 0 : std::min(steps_left, std::max(longest, kLeastSpare));
      Batch& batch = batches.emplace_back(setup, members, count + spare, limit);
      for (const int64_t index : group) sequences[index].batch = &batch;
      batches.remove_if([&](const Batch& each) {
        return std::ranges::none_of(each.sequences(),
                                    [&](int64_t index) { return sequences[index].batch == &each; });
      });
    }
  }

  /// How many tokens of each of its sequences the batch's next run may take.
  int64_t piece_for(const Batch& batch, bool extends_by_one) const {
    if (ports().caches.empty()) return INT64_MAX;
    const auto& shape = ports().find(generation::Role::Tokens)->shape;
    if (shape && !shape->empty() && shape->back() == ValueInfo::Dimension(1)) return 1;
    if (extends_by_one) return cached(batch.sequences().front()) > 0 ? 1 : INT64_MAX;
    return std::max<int64_t>(prompt_piece / std::ssize(batch.sequences()), 1);
  }

  /// Gives the logits that follow all that is pending.
  Tensor take_pending(Batch& batch, bool extends_by_one, RunControl& control) {
    const std::vector<int64_t>& members = batch.sequences();
    const bool is_new = cached(members.front()) == 0;
    Tensor logits;
    for (int64_t left = pending(members.front()); left > 0;) {
      const int64_t count = std::min(left, piece_for(batch, extends_by_one));
      Tokens piece;
      for (const int64_t index : members) {
        const auto start = sequences[index].tokens.end() - left;
        piece.insert(piece.end(), start, start + count);
      }
      try {
        logits = batch.take(piece, control);
      } catch (const Error&) {
        if (count == 1 || cached(members.front()) == 0) throw;
        // Some masks fit several tokens or a cache, but not both. Any other fault comes again.
        if (is_new) batch.clear();
        logits = take_pending(batch, true, control);
        if (is_new) setup.decoder->extends_by_one = true;
        break;
      }
      left -= count;
    }
    return logits;
  }

  /// Runs all that is pending, and chooses a token for each sequence.
  void advance(Batch& batch, RunControl& control) {
    const std::vector<int64_t>& members = batch.sequences();
    if (pending(members.front()) == 0) return;
    const Tensor logits = take_pending(batch, setup.decoder->extends_by_one, control);
    // The last token is in the cache now, so its logits could not be had again.
    is_spoilt = true;
    const size_t vocabulary = logits.shape().back();
    for (size_t row = 0; row < members.size(); ++row) {
      Sequence& sequence = sequences[members[row]];
      sequence.chosen = sampler.choose({logits.data<float>() + row * vocabulary, vocabulary}, sequence.tokens,
                                       members[row]);
    }
    is_spoilt = false;
  }

  Tensor finish_step() {
    Tokens step;
    for (Sequence& sequence : sequences) {
      step.push_back(sequence.chosen.value_or(pad));
      if (!std::exchange(sequence.chosen, {})) continue;
      sequence.tokens.push_back(step.back());
      sequence.has_ended = std::ranges::count(eos, step.back()) > 0;
    }
    --steps_left;
    return Tensor::of<int64_t>({std::ssize(step)}, step);
  }

  void expect_sound() const {
    if (is_spoilt) fail("the generator cannot go on from logits that gave no token");
  }

  /// First, so that the session outlives all that uses it.
  std::shared_ptr<generation::Decoders> decoders;
  generation::Sampler sampler;
  generation::Setup setup;
  Tokens eos;
  int64_t pad;
  int64_t prompt_piece;
  size_t memory_limit;
  std::vector<Sequence> sequences;
  std::list<Batch> batches;
  int64_t steps_left = 0;
  bool is_spoilt = false;
};

Generator generation::start(std::shared_ptr<Decoders> decoders, const Prompt& prompt,
                            const GenerateOptions& options, const RunOptions& limits, size_t memory_limit) {
  const DefaultFloatMode mode;
  if (options.prompt_piece < 1) fail("prompt_piece: expected 1 or more, found {}", options.prompt_piece);
  std::unique_ptr<Generator::Impl> impl;
  with_control(limits, memory_limit, [&](RunControl& /*control*/) {
    const std::vector<Tokens> prompts = read_prompt(prompt);
    impl = std::make_unique<Generator::Impl>(std::move(decoders), options, std::ssize(prompts), memory_limit);
    impl->add(prompts, prompt.max_new_tokens);
  });
  return Generator(std::move(impl));
}

Generator::Generator(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Generator::Generator(Generator&&) noexcept = default;
Generator& Generator::operator=(Generator&&) noexcept = default;
Generator::~Generator() = default;

std::optional<Tensor> Generator::next(const RunOptions& options) {
  const DefaultFloatMode mode;
  impl_->expect_sound();
  if (impl_->steps_left == 0 || std::ranges::all_of(impl_->sequences, &Impl::Sequence::has_ended))
    return std::nullopt;
  with_control(options, impl_->memory_limit, [&](RunControl& control) {
    impl_->regroup(control.memory_limit());
    for (Batch& batch : impl_->batches) impl_->advance(batch, control);
    // A short step never asks. Its caller would take the interruption on return, and lose the tokens.
    if (const ScopedLimits unlimited{ThreadLimits()}; options.interrupted && options.interrupted())
      throw Stopped{"the run was interrupted"};
  });
  return impl_->finish_step();
}

void Generator::resume(const Prompt& prompt) {
  impl_->expect_sound();
  const std::vector<Tokens> prompts = read_prompt(prompt);
  if (prompts.size() != impl_->sequences.size()) {
    fail("input_ids: expected {} sequences, as the first prompt had, found {}", impl_->sequences.size(),
         prompts.size());
  }
  impl_->add(prompts, prompt.max_new_tokens);
}

}  // namespace unbent
