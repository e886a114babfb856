#pragma once

#include <cstring>
#include <utility>

#include "kernels/cpu/map/steps.h"

namespace unbent::kernels {

/// Bool is stored as a byte, which compilers vectorise more readily.
using Flag = uint8_t;

/// The loop of `Function`, a scalar function of `In...`. Chunks of a fixed length that are stored
/// after they are computed are what a compiler needs to vectorise it.
template <class Function, class... In>
void scalar_loop(const MapStep& step, const Column* columns, void* out, int64_t count) {
  using Out = decltype(Function()(In()...));
  [&]<size_t... kArg>(std::index_sequence<kArg...>) {
    const Column in[] = {columns[step.args[kArg]]...};
    int64_t i = 0;
    for (; i + kUniformCopies <= count; i += kUniformCopies) {
      Out chunk[kUniformCopies];
      for (int64_t j = 0; j < kUniformCopies; ++j) chunk[j] = Function()(in[kArg].template at<In>(i)[j]...);
      std::memcpy(static_cast<Out*>(out) + i, chunk, sizeof chunk);
    }
    for (; i < count; ++i) static_cast<Out*>(out)[i] = Function()(*in[kArg].template at<In>(i)...);
  }(std::index_sequence_for<In...>());
}

/// The loop of a lambda that captures nothing.
template <class... In, class Function>
StepLoop loop_of(Function /*function*/) {
  return &scalar_loop<Function, In...>;
}

}  // namespace unbent::kernels
