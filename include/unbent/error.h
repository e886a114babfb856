#pragma once

#include <stdexcept>

namespace unbent {

/// A fault in what the caller gave: a file, a model, an input or an option.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A run was stopped by its deadline or by `RunOptions::terminate`.
class Cancelled : public Error {
 public:
  using Error::Error;
};

/// A fault in Unbent itself.
class InternalError : public std::logic_error {
 public:
  using std::logic_error::logic_error;
};

}  // namespace unbent
