#pragma once

#include <set>
#include <string>

namespace unbent::files {

/// The other files that a model's file names. Of one that is malformed or absent, gives what it finds.
std::set<std::string> external_data_of(const std::string& model_path);

}  // namespace unbent::files
