#include "onnx/read/reader.h"

#include <unbent/error_kinds.h>

#include "base/check.h"
#include "onnx/read/graph_reader.h"
#include "onnx/read/maps.h"
#include "onnx/read/model_files.h"
#include "onnx/read/normalise.h"
#include "onnx/read/wire.h"

namespace unbent::onnx {
namespace {

ModelMetadata read_metadata(std::string_view bytes) {
  ModelMetadata metadata{
      .producer = std::string(text_in(bytes, ModelProto::kProducerName)),
      .graph_name = std::string(text_in(text_in(bytes, ModelProto::kGraph), GraphProto::kName)),
      .domain = std::string(text_in(bytes, ModelProto::kDomain)),
      .description = std::string(text_in(bytes, ModelProto::kDocString)),
      .version = integer_in(bytes, ModelProto::kModelVersion),
  };
  for (const std::string_view entry : texts_in(bytes, ModelProto::kMetadataProps)) {
    metadata.properties[std::string(text_in(entry, StringStringEntryProto::kKey))] =
        text_in(entry, StringStringEntryProto::kValue);
  }
  return metadata;
}

[[noreturn]] void refuse(std::string_view bytes, std::string_view otherwise) {
  const auto mistake = recognise_mistaken_file(bytes);
  throw UnreadableModel(mistake ? fmt::format("not an ONNX model: it is {}", *mistake)
                                : std::string(otherwise));
}

/// Looks at the outermost fields alone, which is enough to tell other files and partial ones.
void expect_whole_model(std::string_view bytes) {
  try {
    if (text_in(bytes, ModelProto::kGraph).empty()) refuse(bytes, "not an ONNX model: it has no graph");
  } catch (const protozero::end_of_buffer_exception&) {
    // Every writer starts with the IR version.
    const bool starts_well = static_cast<uint8_t>(bytes.front()) == varint_field(ModelProto::kIrVersion);
    refuse(bytes, starts_well
                      ? fmt::format("the model is cut off after {} bytes; was its download incomplete?",
                                    bytes.size())
                      : "not an ONNX model");
  } catch (const protozero::exception&) {
    refuse(bytes, "not an ONNX model, or a corrupt one");
  }
}

/// No error, since one set of options may serve several models.
void warn_of_unused(std::string_view bytes, std::map<std::string, Tensor> supplied) {
  if (supplied.empty()) return;
  for (const std::string_view tensor : texts_in(text_in(bytes, ModelProto::kGraph), GraphProto::kInitializer))
    supplied.erase(std::string(text_in(tensor, TensorProto::kName)));
  for (const auto& [name, tensor] : supplied)
    fmt::print(stderr,
               "unbent: the supplied initializer '{}' is not used: the main graph has none of that name\n",
               name);
}

void check_ports(Model& model) {
  if (model.graph.outputs.empty()) fail("the model has no outputs");
  for (Port& input : model.graph.inputs) {
    if (const TensorPtr& fallback = model.values[input.id].constant; fallback && !input.declared.dtype) {
      input.declared.dtype = fallback->dtype();
    }
    if (!input.declared.dtype)
      fail("the type of input '{}' is missing or not supported", input.declared.name);
  }
}

Model read_model(const SharedBytes& data, ModelFiles& files, const Plugins& plugins,
                 const SessionOptions& options) {
  expect_whole_model(data.bytes);
  Model model{.engine = files.engine(), .plugins = plugins, .seed = options.seed, .bytes_owner = data.owner};
  try {
    model.metadata = read_metadata(data.bytes);
    if (options.log_severity <= 2) warn_of_unused(data.bytes, options.weights.initializers);
    TensorReader tensors(data.owner, files);
    read_graphs(data.bytes, tensors, model);
  } catch (const protozero::exception& error) {
    refuse(data.bytes, fmt::format("the model is corrupt ({})", error.what()));
  }
  model.mapped_files = files.mapped();
  normalise(model);
  declare_maps(model);
  check_ports(model);
  return model;
}

}  // namespace

Model read_model_file(const std::string& path, const SessionOptions& options) {
  const Plugins plugins(options.plugins);
  ModelFiles files(/*defers_check=*/true, options.weights);
  const SharedBytes data = files.open_model(path);
  try {
    return read_model(data, files, plugins, options);
  } catch (const Error& error) {
    files.engine().expect_intact();
    const std::string message = fmt::format("cannot load '{}': {}", path, error.what());
    if (dynamic_cast<const UnreadableModel*>(&error) != nullptr) throw UnreadableModel(message);
    throw Error(message);
  }
}

Model read_model_bytes(SharedBytes bytes, const SessionOptions& options) {
  const Plugins plugins(options.plugins);
  ModelFiles files(/*defers_check=*/true, options.weights);
  const SharedBytes data = files.adopt_model(std::move(bytes));
  try {
    return read_model(data, files, plugins, options);
  } catch (const Error&) {
    files.engine().expect_intact();
    throw;
  }
}

}  // namespace unbent::onnx
