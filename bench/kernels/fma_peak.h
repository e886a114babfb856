#pragma once

#include <algorithm>
#include <chrono>

#include "../fma_spin.h"

namespace unbent::bench {

/// FLOP/s of one core with its widest vectors.
inline double fma_peak() {
  static const double peak = [] {
    double best = 0;
    for (int round = 0; round < 20; ++round) {
      const auto start = std::chrono::steady_clock::now();
      const double operations = spin();
      best = std::max(
          best, operations / std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
    return best;
  }();
  return peak;
}

}  // namespace unbent::bench
