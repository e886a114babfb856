#include "io/external_data.h"

#include "onnx/read/external_files.h"

namespace unbent::files {

std::set<std::string> external_data_of(const std::string& model_path) {
  return onnx::external_files_of(model_path);
}

}  // namespace unbent::files
