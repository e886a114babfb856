#pragma once

#include <unbent/session.h>

#include <mutex>

namespace unbent::cli {

/// How requests of different lengths can share a run: the shorter get zeros at their end, which a mask hides,
/// and their outputs are cut back. A mask's name promises nothing, so this is found by trying the model, and
/// tried again on real requests. Any number of threads may use it.
class Padding {
 public:
  /// By name, the axes of a tensor that have the length.
  using Axes = std::map<std::string, std::vector<int>>;

  /// Null unless the model has a mask, and an output that padding leaves as it is.
  static std::unique_ptr<Padding> find(const Session& session);

  Padding(Axes inputs, Axes outputs, std::vector<std::string> masks, Precision precision)
      : inputs_(std::move(inputs)),
        outputs_(std::move(outputs)),
        masks_(std::move(masks)),
        precision_(precision) {}

  /// 0 if this request may not be padded.
  int64_t length_of(const Feed& feed, const std::vector<std::string>& outputs) const;
  bool is_length_axis(const std::string& input, int axis) const;
  /// A request's shape of an output, from that of the batch. Nothing if the batch's lacks the `longest`
  /// length.
  std::optional<Shape> cut(const std::string& output, Shape shape, int64_t longest, int64_t length) const;

  /// Whether the shortest request of such a batch has to run alone too, for `judge`.
  bool wants_trial(int64_t shortest, int64_t longest);
  /// False if the answers differ, and then nothing is padded any more.
  bool judge(int64_t shortest, int64_t longest, const std::vector<Datum>& joined,
             const std::vector<Datum>& alone);
  bool has_failed() const { return has_failed_; }

 private:
  Axes inputs_;
  Axes outputs_;
  std::vector<std::string> masks_;
  Precision precision_;

  std::atomic<bool> has_failed_ = false;
  std::mutex mutex_;
  /// For each length, whether a trial has padded past it. A model may change its ways at any length.
  std::vector<bool> crossed_;
  int64_t batches_ = 0;
};

}  // namespace unbent::cli
