#pragma once

#include "cli/serve/repository.h"

// What the server says of its models, in Triton's JSON.

namespace unbent::cli {

/// `versions` are all that are loaded of this model.
std::string format_metadata(const ServedModel& model, const ServedModels& versions);
std::string format_config(const ServedModel& model);
std::string format_statistics(const ServedModels& models);
std::string format_index(const std::vector<Repository::Entry>& entries, bool only_ready);

}  // namespace unbent::cli
