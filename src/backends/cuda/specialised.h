#pragma once

#include <bit>

#include "backends/cuda/stream.h"
#include "kernels/cuda/forms.h"
#include "sym/dim.h"

// Kernels that are compiled for a form (kernels/cuda/forms.h), when they first meet it.

namespace unbent::cuda {

/// A function template in kernels/cuda, with a form as its template argument.
struct KernelTemplate {
  /// Without its ending.
  std::string_view header;
  std::string_view name;
  std::string_view form;
  std::string_view arguments;
};

const Function& specialise(const Stream& stream, const KernelTemplate& kernel, std::span<const i32> form,
                           const BlockShape& block);

/// Does nothing for no blocks.
template <class Form, class Arguments>
void launch(const Call& call, const KernelTemplate& kernel, const Form& form, int64_t blocks,
            const Arguments& arguments) {
  if (blocks == 0) return;
  const auto numbers = std::bit_cast<std::array<i32, sizeof(Form) / sizeof(i32)>>(form);
  const Stream& stream = stream_of(call);
  stream.launch(specialise(stream, kernel, numbers, form.block()), blocks, bytes_of(arguments));
}

/// For a form: 0 unless the size is a constant, and small enough for arithmetic in 32 bits.
i32 known(const Dim& size);

/// Float32, float16, a byte or int32.
Element element_of(DType dtype);

/// Whether every row starts at a multiple of `count` elements, or of 16 bytes.
inline bool is_aligned(const void* data, int64_t row_stride, i32 element, int count) {
  const int64_t size = bytes_in(element);
  return (address_of(data) | row_stride * size) % std::min<int64_t>(16, count * size) == 0;
}

}  // namespace unbent::cuda
