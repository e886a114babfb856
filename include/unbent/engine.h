#pragma once

#include <unbent/session.h>

namespace unbent {

/// Writes one file that holds a model, all its weights, the precision of `options` and any tuning
/// results. Whatever takes a model takes such a file, on any machine and in any later release.
///
/// The model is loaded first, so one that cannot run is refused. `exercise` gets that session: with
/// `options.tune`, the runs that it makes are tuned. A failure throws Error and leaves any old file whole.
/// So does an `engine_path` that leads to a file that is read, unless that is the engine file being rebuilt.
/// `properties` are set in the stored model's metadata.
void build_engine(const std::string& model_path, const std::string& engine_path,
                  const SessionOptions& options = {},
                  const std::function<void(const Session&)>& exercise = nullptr,
                  const std::map<std::string, std::string>& properties = {});

}  // namespace unbent
