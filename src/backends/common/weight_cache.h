#pragma once

#include <map>

#include <unbent/tensor.h>
#include "base/digest.h"
#include "base/function_ref.h"

namespace unbent {

/// What kernels make of constants, shared between the nodes and the variants of one session for as
/// long as any of them holds it.
class WeightCache {
 public:
  /// The result of `make(constant)`, which is called only if nothing has been made of an equal
  /// constant with the same `recipe`. That must spell out all else that the result depends on.
  /// `make` gets the constant with its strides, aligned, in memory that it must not keep.
  template <class Make>
  auto get(const Tensor& constant, std::string_view recipe, const Make& make) {
    using T = decltype(make(constant));
    const auto erased = [&](const Tensor& aligned) -> std::shared_ptr<const void> {
      return std::make_shared<const T>(make(aligned));
    };
    return std::static_pointer_cast<const T>(find_or_make(constant, recipe, erased));
  }

  /// The constant in aligned memory, dense unless it is broadcast. Only a large table of external data
  /// stays in its file.
  Tensor resident(const Tensor& constant);

  /// Text that stands for a constant's elements, for a recipe that depends on a second one.
  static std::string fingerprint(const Tensor& constant);

 private:
  using Entry = std::shared_ptr<const void>;

  Entry find_or_make(const Tensor& constant, std::string_view recipe, FunctionRef<Entry(const Tensor&)> make);
  Entry remember(const Tensor& constant, std::string_view recipe, FunctionRef<Entry()> make);

  /// Under a BriefLock.
  std::map<Digest, std::weak_ptr<const void>> entries_;
};

}  // namespace unbent
