#pragma once

#include <functional>

#include "ir/op.h"

namespace unbent {

/// Lets engine files hold ops of these types, given any one op of each:
///
///   const Storable kStorable{Concat(0), Pad({}, {})};
///
/// It stands in the file that defines their `infer`, which the linker keeps wherever one can be made. Anyone
/// can write an engine file, so `fields` must be the op's whole state, and `infer` must check all of it.
class Storable {
 public:
  template <class... T>
  explicit Storable(const T&... blanks) {
    (add(blanks.name(), [blanks] { return std::make_shared<T>(blanks); }), ...);
  }

  /// An op of this name, for its fields to be read into. Null if such ops are not stored.
  static std::shared_ptr<Op> blank(std::string_view name);

 private:
  using Maker = std::function<std::shared_ptr<Op>()>;

  static void add(std::string_view name, Maker make);
};

}  // namespace unbent
