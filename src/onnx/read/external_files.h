#pragma once

#include <set>
#include <string>

namespace unbent::onnx {

/// The paths of all files that an ONNX file names as external data, whether or not a run needs them.
/// Reads no weights. Of a file that is malformed or absent, gives what it finds: loading has the better
/// error.
std::set<std::string> external_files_of(const std::string& model_path);

}  // namespace unbent::onnx
