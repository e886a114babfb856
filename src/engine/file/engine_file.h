#pragma once

#include <vector>

#include "base/digest.h"
#include "base/platform/atomic_file.h"
#include "engine/file/settings.h"

// The container of an engine file. docs/engine-files.md gives the format.

namespace unbent {

/// The `location` of the external data in an engine file's model, and the name of their section.
inline constexpr std::string_view kWeightsSection = "weights";

struct EngineContents {
  /// A ModelProto.
  std::string_view model;
  std::string_view weights;
  EngineSettings settings;
};

bool is_engine_file(std::string_view bytes);

/// Throws Error, after `prefix`, for a file that is cut off, damaged or of a newer version. Damage to the
/// weights shows only in `EngineSettings::expect_intact`.
EngineContents read_engine_file(const SharedBytes& file, const std::string& prefix);

/// Takes the weights as they come, so that none is held in memory.
class EngineWriter {
 public:
  explicit EngineWriter(const std::string& path);

  /// Gives their offset among the weights.
  size_t add_weights(const SharedBytes& data);
  void commit(std::string_view model, const EngineSettings& settings);

 private:
  void append(std::string_view bytes);
  /// Gives its checksum.
  Digest end_section(std::string_view name);

  AtomicFile file_;
  std::string table_;
  size_t section_start_;
  size_t position_;
  /// Of the section under way: the digests of its whole pieces, and the piece after those.
  std::vector<Digest> digests_;
  std::string piece_;
};

}  // namespace unbent
