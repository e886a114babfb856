#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace unbent::kernels {

/// What an ops::ByteScale gives, bit for bit.
struct ByteScale {
  ByteScale(float least, float largest) {
    // These keep a NaN.
    const float low = std::min(least, 0.0F);
    const float range = std::max(largest, 0.0F) - low;
    scale = range == 0 ? 1 : range / UINT8_MAX;
    const float code = std::nearbyint(-low / scale);
    zero = std::isnan(code) ? 0 : static_cast<uint8_t>(std::min<float>(code, UINT8_MAX));
  }

  float scale;
  uint8_t zero;
};

}  // namespace unbent::kernels
