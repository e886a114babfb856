#pragma once

#include "cli/trtexec/arguments.h"
#include "cli/trtexec/io_formats.h"

namespace unbent::cli {

/// What to run a model on. Profiles and input formats that the command line lacks come from the engine file.
class TrtexecInputs {
 public:
  /// Throws Error for flags that make no sense. The arguments must outlive this.
  explicit TrtexecInputs(const TrtexecArguments& arguments);

  /// What an engine file is to remember.
  std::map<std::string, std::string> engine_properties() const;
  /// Each in the form of --shapes.
  std::vector<std::string> shapes_to_tune() const;

  /// Throws Error if a profile or the formats are not for this model.
  void expect_fit(const Session& session) const;
  Feed feed(const Session& session) const;

 private:
  /// The text of --minShapes, --optShapes and --maxShapes, by flag.
  using Profile = std::map<std::string, std::string>;

  FeedFlags shapes_to_run(const Session& session) const;
  /// One for each input that has no default.
  std::vector<IoFormat> formats(const Session& session) const;

  const TrtexecArguments& arguments_;
  std::map<int, Profile> profiles_;
};

}  // namespace unbent::cli
