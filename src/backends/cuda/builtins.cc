#include "backends/cuda/builtins.h"

#include "base/check.h"

namespace unbent::cuda {
namespace {

template <int kWidth>
Entry one_query() {
  return {"attention", "Attention", fmt::format("attend_one_query<{}>(arguments)", kWidth), kThreads,
          sizeof(QueryRoom)};
}

template <class T, int kWidth>
Entry tiles() {
  // All that sm_86 gives a block.
  static_assert(sizeof(TileRoom<T, kWidth>) <= 99 << 10);
  return {"attention_tiles", "Attention",
          fmt::format("attend_tiles<{}, {}>(arguments)", sizeof(T) == 2 ? "u16" : "float", kWidth),
          Attention::kTileThreads, sizeof(TileRoom<T, kWidth>)};
}

}  // namespace

Builtin for_width(Builtin first, int64_t width) {
  return static_cast<Builtin>(static_cast<int>(first) + (width > 64 ? 2 : width > 32 ? 1 : 0));
}

Entry entry_of(Builtin which) {
  const Entry entries[] = {
      {"movement", "Copy", "copy(arguments)"},
      {"movement", "Convert", "convert(arguments)"},
      {"movement", "Iota", "iota(arguments)"},
      {"movement", "Literal", "literal(arguments)"},
      {"movement", "Indexing", "gather(arguments)"},
      {"movement", "Indexing", "scatter_in_rounds(arguments)"},
      {"movement", "Masking", "masking(arguments)"},
      {"lines", "Lines", "prefix_scan<i64, kSum>(arguments)", kThreads, Lines::kSharedBytes},
      {"lines", "Lines", "softmax(arguments)", kThreads, Lines::kSharedBytes},
      {"rows", "Rows", "rows(arguments)"},
      {"products", "Finish", "finish(arguments)"},
      {"products", "FewRows", "few_rows(arguments)"},
      {"windows", "Convolution", "convolve(arguments)"},
      {"windows", "Pooling", "pool(arguments)"},
      {"windows", "Resampling", "resample(arguments)"},
      one_query<32>(),
      one_query<64>(),
      one_query<128>(),
      tiles<float, 32>(),
      tiles<float, 64>(),
      tiles<float, 128>(),
      tiles<u16, 32>(),
      tiles<u16, 64>(),
      tiles<u16, 128>(),
  };
  static_assert(std::size(entries) == kBuiltinCount);
  return entries[static_cast<size_t>(which)];
}

}  // namespace unbent::cuda
