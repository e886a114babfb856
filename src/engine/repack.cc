#include "engine/repack.h"

#include <algorithm>
#include <array>
#include <protozero/pbf_writer.hpp>

#include "base/check.h"
#include "onnx/read/graph_reader.h"
#include "onnx/read/tensor_proto.h"
#include "onnx/read/tensor_routes.h"
#include "onnx/read/wire.h"

namespace unbent {
namespace {

using Kind = onnx::MessageKind;

/// What a run has no use for: training, value_info, and the notes on nodes, where exporters put stack traces.
constexpr auto kDropped = std::to_array<std::pair<Kind, uint32_t>>({
    {Kind::Model, onnx::ModelProto::kTrainingInfo},
    {Kind::Function, onnx::FunctionProto::kValueInfo},
    {Kind::Graph, onnx::GraphProto::kValueInfo},
    {Kind::Node, onnx::NodeProto::kDocString},
    {Kind::Node, onnx::NodeProto::kMetadataProps},
});

/// A graph, a node and an attribute to each level.
constexpr int kMaxMessageDepth = 3 * (onnx::kMaxNesting + 2);

class Repacker {
 public:
  Repacker(onnx::TensorReader& tensors, EngineWriter& engine) : tensors_(tensors), engine_(engine) {}

  std::string repack(std::string_view bytes, Kind kind, int depth) {
    if (kind == Kind::Tensor) return repack_tensor(bytes);
    if (depth > kMaxMessageDepth) fail("subgraphs nest past the limit of {} levels", onnx::kMaxNesting);
    std::string result;
    for (onnx::Message message(bytes); message;) {
      const char* start = message.data().data();
      message.next();
      const auto* route = std::ranges::find_if(onnx::kTensorRoutes, [&](const onnx::TensorRoute& each) {
        return each.from == kind && onnx::bytes_field(each.field) == message.tag_and_type();
      });
      if (std::ranges::count(kDropped, std::pair(kind, message.tag())) > 0) {
        message.skip();
      } else if (route == onnx::kTensorRoutes.end()) {
        message.skip();
        result.append(start, message.data().data());
      } else {
        protozero::pbf_writer(result).add_bytes(route->field,
                                                repack(message.get_text(), route->to, depth + 1));
      }
    }
    return result;
  }

 private:
  std::string repack_tensor(std::string_view bytes) {
    if (onnx::dtype_from_onnx(onnx::integer_in(bytes, onnx::TensorProto::kDataType)) == DType::String)
      return std::string(bytes);
    const onnx::StoredTensor tensor = tensors_.stored(bytes);
    std::string result;
    protozero::pbf_writer writer(result);
    for (const int64_t size : tensor.shape) writer.add_int64(onnx::TensorProto::kDims, size);
    writer.add_int64(onnx::TensorProto::kDataType, static_cast<int64_t>(tensor.dtype));
    writer.add_bytes(onnx::TensorProto::kName, std::string(onnx::text_in(bytes, onnx::TensorProto::kName)));
    if (tensor.data.bytes.size() < onnx::kSmallestView) {
      writer.add_bytes(onnx::TensorProto::kRawData, std::string(tensor.data.bytes));
      return result;
    }
    const auto add_entry = [&](const char* key, const std::string& value) {
      protozero::pbf_writer entry(writer, onnx::TensorProto::kExternalData);
      entry.add_string(onnx::StringStringEntryProto::kKey, key);
      entry.add_string(onnx::StringStringEntryProto::kValue, value);
    };
    add_entry("location", std::string(kWeightsSection));
    add_entry("offset", std::to_string(engine_.add_weights(tensor.data)));
    add_entry("length", std::to_string(tensor.data.bytes.size()));
    writer.add_int64(onnx::TensorProto::kDataLocation, 1);
    return result;
  }

  onnx::TensorReader& tensors_;
  EngineWriter& engine_;
};

/// Of two entries with one key, the reader keeps the later.
std::string to_fields(const std::map<std::string, std::string>& properties) {
  std::string fields;
  protozero::pbf_writer writer(fields);
  for (const auto& [key, value] : properties) {
    protozero::pbf_writer entry(writer, onnx::ModelProto::kMetadataProps);
    entry.add_string(onnx::StringStringEntryProto::kKey, key);
    entry.add_string(onnx::StringStringEntryProto::kValue, value);
  }
  return fields;
}

}  // namespace

void write_engine_file(const std::string& model_path, const std::string& path, const EngineSettings& settings,
                       const std::map<std::string, std::string>& properties) {
  onnx::ModelFiles files;
  const SharedBytes source = files.open_model(model_path);
  onnx::TensorReader tensors(source.owner, files);
  EngineWriter engine(path);
  try {
    engine.commit(Repacker(tensors, engine).repack(source.bytes, Kind::Model, 0) + to_fields(properties),
                  settings);
  } catch (const protozero::exception& error) {
    fail("the model '{}' is corrupt ({})", model_path, error.what());
  }
}

}  // namespace unbent
