#pragma once

#include <unbent/error.h>

// The faults that a caller may want to tell from the others.

namespace unbent {

/// The model's path names no file.
class NoSuchFile : public Error {
 public:
  using Error::Error;
};

/// The bytes are no model, or one that is cut off or corrupt.
class UnreadableModel : public Error {
 public:
  using Error::Error;
};

/// A run names an input or output that the model lacks, or an input is not as the model declares it.
class InvalidArgument : public Error {
 public:
  using Error::Error;
};

/// A run lacks an input that the model needs.
class MissingInput : public InvalidArgument {
 public:
  using InvalidArgument::InvalidArgument;
};

}  // namespace unbent
