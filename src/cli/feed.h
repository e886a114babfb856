#pragma once

#include <unbent/session.h>

#include "cli/flags.h"
#include "io/file_uses.h"

namespace unbent::cli {

/// Reads the values of `wanted` from arguments of the form FILE or NAME=FILE, and leaves out those
/// that no file has. An archive gives the arrays that are wanted. A file of one tensor that has no
/// name goes to the first value that is still missing.
Feed read_values(const std::vector<std::string>& arguments, const std::vector<ValueInfo>& wanted);

/// Declares the files of such arguments, before the model's names say where each splits.
void add_value_files(files::FileUses& uses, const char* role, const std::vector<std::string>& arguments);

/// What --shapes says of a session's inputs.
struct ShapedInputs {
  /// All of them, with the shapes that were given.
  std::vector<ValueInfo> inputs;
  /// Of the shape tensors, whose sizes are their values, as in trtexec.
  Feed values;
};

/// --inputs and --shapes.
class FeedFlags {
 public:
  FeedFlags() = default;
  FeedFlags(std::vector<std::string> files, std::vector<std::string> shapes)
      : files_(std::move(files)), shapes_(std::move(shapes)) {}

  void declare(Flags& flags);

  bool is_given() const { return !files_.empty() || !shapes_.empty(); }

  void add_files(files::FileUses& uses) const { add_value_files(uses, "the input", files_); }

  ShapedInputs shaped_inputs(const Session& session) const;
  /// What the files hold, and the shape tensors.
  Feed read(const Session& session) const;
  /// Adds the same to `feed`, and then made-up values for the inputs that it still lacks.
  Feed read_or_invent(const Session& session, Feed feed = {}) const;

 private:
  std::vector<std::string> files_;
  std::vector<std::string> shapes_;
};

/// Throws Error, listing the names, if none matches. `role` is "input" or "output".
size_t index_of(const std::vector<ValueInfo>& values, const std::string& name, const char* role);

std::vector<std::string> split(const std::string& text, char separator);

}  // namespace unbent::cli
