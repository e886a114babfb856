#include "targets.h"

#include <unbent/tensor_file.h>

#include "base/elements.h"
#include "base/shape.h"

namespace unbent::fuzz {
namespace {

constexpr int64_t kLargestInput = 1 << 14;
constexpr size_t kMemoryLimit = size_t{32} << 20;
constexpr double kTimeoutSeconds = 0.05;

Datum make_up(const ValueInfo& input, int64_t open_size) {
  Shape shape;
  for (const auto& dimension : input.shape.value_or(std::vector<ValueInfo::Dimension>(2))) {
    shape.push_back(std::holds_alternative<int64_t>(dimension) ? std::get<int64_t>(dimension) : open_size);
  }
  if (checked_count(shape) > kLargestInput) throw Error("too large to be worth a run");
  const Tensor tensor = Tensor::zeros(input.dtype.value_or(DType::F32), shape);
  for (int64_t i = 0; tensor.dtype() != DType::String && i < tensor.count(); ++i) {
    set_integer(tensor, i, (i + open_size) % 3);
  }
  return input.is_sequence ? Datum(Sequence(open_size, tensor)) : Datum(tensor);
}

template <class Work>
void allow_errors(const Work& work) {
  try {
    work();
  } catch (const Error&) {
    return;
  }
}

}  // namespace

void try_model(std::string_view bytes) {
  allow_errors([&] {
    const SessionOptions options{
        .threads = 1, .reference = bytes.size() % 8 == 0, .memory_limit = kMemoryLimit};
    const Session session = Session::from_bytes(std::string(bytes), options);
    for (const int64_t open_size : {2, 1, 0}) {
      Feed feed;
      for (const ValueInfo& input : session.inputs()) feed[input.name] = make_up(input, open_size);
      allow_errors([&] { session.run(feed, {}, {.timeout_seconds = kTimeoutSeconds}); });
    }
  });
}

void try_tensor_file(std::string_view bytes) {
  using enum TensorFile::Format;
  for (const TensorFile::Format format : {Npz, Npy, TensorProto, Raw}) {
    allow_errors([&] {
      const TensorFile file(bytes, format, "input");
      ValueInfo wanted{.name = "s",
                       .dtype = DType::BF16,
                       .shape = {{int64_t{2}, std::monostate()}},
                       .is_sequence = format == Npz};
      allow_errors([&] { file.read(wanted); });
      wanted.is_sequence = false;
      for (const std::string& name : file.names()) {
        wanted.name = name;
        allow_errors([&] { file.read(wanted); });
      }
    });
  }
}

}  // namespace unbent::fuzz
