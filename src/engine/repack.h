#pragma once

#include <map>

#include "engine/file/engine_file.h"

namespace unbent {

/// Writes an engine file that holds the whole of a model, which has been read without error before.
/// `properties` are added to its metadata.
void write_engine_file(const std::string& model_path, const std::string& path, const EngineSettings& settings,
                       const std::map<std::string, std::string>& properties);

}  // namespace unbent
