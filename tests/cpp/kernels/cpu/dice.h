#pragma once

#include <cstdint>
#include <random>
#include <vector>

namespace unbent::kernels::dense_test {

class Dice {
 public:
  explicit Dice(int seed) : engine_(seed) {}

  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(engine_() % (high - low + 1));
  }
  bool one_in(int64_t odds) { return between(1, odds) == 1; }

  std::vector<float> floats(int64_t count) {
    std::vector<float> values(count);
    for (float& value : values) value = static_cast<float>(engine_()) * 0x1p-30F - 1;
    return values;
  }

  std::vector<uint8_t> bytes(int64_t count, int64_t low, int64_t high) {
    std::vector<uint8_t> values(count);
    for (uint8_t& value : values) value = static_cast<uint8_t>(between(low, high));
    return values;
  }

 private:
  std::minstd_rand engine_;
};

}  // namespace unbent::kernels::dense_test
