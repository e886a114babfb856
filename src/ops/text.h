#pragma once

#include "ir/op.h"

// Ops on strings, which are UTF-8.

namespace unbent::ops {

/// An element of a dense tensor of strings.
inline std::string_view text_at(const Tensor& tensor, int64_t offset) {
  const std::string* text = tensor.data<const std::string*>()[offset];
  return text != nullptr ? *text : std::string_view();
}

/// By Unicode's simple mappings. A string that is not UTF-8 throws Error.
std::string with_case(std::string_view text, bool upper);

/// From numbers to strings, or from strings to `dtype`; a string that is no number throws Error.
struct CastText final : Op {
  explicit CastText(DType dtype) : dtype(dtype) {}

  std::string_view name() const override { return "CastText"; }
  void fields(Fields& f) override { f("dtype", dtype); }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;
  bool can_fail() const override { return true; }

  DType dtype;
};

/// Applies `with_case` to each element.
struct ChangeCase final : Op {
  explicit ChangeCase(bool upper) : upper(upper) {}

  std::string_view name() const override { return "ChangeCase"; }
  void fields(Fields& f) override { f("upper", upper); }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;
  bool can_fail() const override { return true; }

  bool upper;
};

/// Joins the elements of two tensors of one rank, in which a size of 1 broadcasts.
struct JoinText final : Op {
  std::string_view name() const override { return "JoinText"; }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;
  /// Folding counts elements, and a few joins make one of any length. A run counts its bytes.
  bool may_fold() const override { return false; }
};

/// Cuts each element at `delimiter`, or at runs of white space if that is empty, at most `limit` times unless
/// that is negative. Gives the pieces along a new last axis, padded with empty strings, and their int64
/// number.
struct SplitText final : Op {
  SplitText(std::string delimiter, int64_t limit) : delimiter(std::move(delimiter)), limit(limit) {}

  std::string_view name() const override { return "SplitText"; }
  void fields(Fields& f) override { f("delimiter", delimiter)("limit", limit); }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;

  std::string delimiter;
  int64_t limit;
};

/// A compiled regular expression in RE2's syntax.
struct Pattern;

/// Whether each whole element matches a pattern.
class MatchText final : public Op {
 public:
  /// For fields to be read into.
  MatchText() = default;
  /// Throws Error for a malformed pattern.
  explicit MatchText(std::string_view pattern);

  std::string_view name() const override { return "MatchText"; }
  void fields(Fields& f) override;
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;

 private:
  std::string source_;
  std::shared_ptr<const Pattern> pattern_;
};

/// Gives the tokens of each element along a new last axis. A string that is not UTF-8 throws Error.
class Tokenise final : public Op {
 public:
  struct Rules {
    /// Each in turn cuts up the tokens so far, taking the longest of its matches that start first. With
    /// none, each letter is a token.
    std::vector<std::string> patterns;
    /// Whether the tokens are what lies between the matches, and not those themselves.
    bool separates = false;
    /// Shorter tokens are dropped.
    int64_t least_letters = 1;
    /// Whether "\2" comes before each element's tokens and "\3" after, unless no element has any.
    bool marks = false;
    std::string padding;
  };

  /// For fields to be read into.
  Tokenise() = default;
  /// Throws Error for a malformed pattern.
  explicit Tokenise(Rules rules);

  std::string_view name() const override { return "Tokenise"; }
  void fields(Fields& f) override;
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;
  bool can_fail() const override { return true; }

 private:
  void compile();

  Rules rules_;
  std::vector<std::shared_ptr<const Pattern>> patterns_;
};

}  // namespace unbent::ops
