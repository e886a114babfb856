#include "backends/cuda/builtins.h"

#include "base/check.h"

namespace unbent::cuda {

Entry entry_of(Builtin which) {
  const Entry entries[] = {
      {"movement", "Copy", "copy(arguments)"},
      {"movement", "Copies", "copy_several(arguments)"},
      {"movement", "Convert", "convert(arguments)"},
      {"movement", "Iota", "iota(arguments)"},
      {"movement", "Literal", "literal(arguments)"},
      {"movement", "Indexing", "gather(arguments)"},
      {"movement", "Indexing", "scatter_in_rounds(arguments)"},
      {"movement", "Indexing", "sort_steps(arguments)"},
      {"movement", "Masking", "masking(arguments)"},
      {"lines", "Lines", "prefix_scan<i64, kSum>(arguments)", kThreads, Lines::kSharedBytes},
      {"lines", "Lines", "softmax(arguments)", kThreads, Lines::kSharedBytes},
      {"windows", "Pooling", "pool(arguments)"},
      {"windows", "Resampling", "resample(arguments)"},
  };
  static_assert(std::size(entries) == kBuiltinCount);
  return entries[static_cast<size_t>(which)];
}

}  // namespace unbent::cuda
