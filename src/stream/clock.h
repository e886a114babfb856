#pragma once

#include <map>

#include "sym/dim.h"

namespace unbent::stream {

/// Sizes as functions of the length of the streamed input.
class Clock {
 public:
  /// Far past any window, and a multiple of any likely product of strides.
  static constexpr int64_t kLong = int64_t{4096} * 27 * 25 * 49;

  explicit Clock(int length_symbol) : length_symbol_(length_symbol) {}

  /// Gives a meaning to a symbol that the graph binds only when it runs.
  void define(int symbol, Dim value) { definitions_.emplace(symbol, std::move(value)); }

  bool knows(int symbol) const { return symbol == length_symbol_ || definitions_.contains(symbol); }
  bool affects(const Dim& size) const;

  /// Any symbol that it does not know counts as 1.
  int64_t at(const Dim& size, int64_t length) const;
  /// How much a size grows over kLong frames of input.
  int64_t growth(const Dim& size) const { return at(size, 2 * kLong) - at(size, kLong); }
  /// The value of a size that is the same for a run of long inputs, and for one twice as long.
  std::optional<int64_t> settled(const Dim& size) const;

 private:
  int length_symbol_;
  std::map<int, Dim> definitions_;
};

}  // namespace unbent::stream
