#include "ops/recurrent.h"

#include <algorithm>

#include "backends/cpu/lowering.h"
#include "kernels/cpu/recurrent/recurrent.h"

namespace unbent::cpu {
namespace {

using enum ops::Recurrent::Input;

kernels::Cell kernel_cell(const ops::Recurrent& op) {
  switch (op.cell) {
    case ops::Cell::Gru:
      return kernels::Cell::Gru;
    case ops::Cell::GruResetFirst:
      return kernels::Cell::GruResetFirst;
    case ops::Cell::Lstm:
      return kernels::Cell::Lstm;
    default:
      return op.activations[0].text == "Relu" ? kernels::Cell::Relu : kernels::Cell::Tanh;
  }
}

/// One or the other, for all directions.
struct Packed {
  Tensor floats;
  std::vector<kernels::Int8Weights> codes;
};

/// Only bytes have `zeros`.
Packed pack(kernels::Cell cell, const Tensor& weights, const Tensor& zeros, ThreadPool& pool) {
  const Shape& shape = weights.shape();
  if (weights.dtype() != DType::F32) {
    const Shape& strides = weights.strides();
    const Tensor dense_zeros = zeros.dense();
    Packed packed;
    for (int64_t direction = 0; direction < shape[0]; ++direction) {
      const kernels::ByteMatrix codes{weights.data<uint8_t>() + direction * strides[0], strides[1],
                                      strides[2], weights.dtype() == DType::I8};
      packed.codes.push_back(kernels::pack_recurrent(
          cell, shape[2], codes, dense_zeros.data<uint8_t>() + direction * shape[1], pool));
    }
    return packed;
  }
  const Tensor dense = weights.dense();
  const int64_t size = kernels::packed_recurrent_size(cell, shape[2]);
  const Tensor packed(DType::F32, {shape[0], size});
  for (int64_t direction = 0; direction < shape[0]; ++direction) {
    kernels::pack_recurrent(cell, shape[2], dense.data<float>() + direction * shape[1] * shape[2],
                            packed.data<float>() + direction * size);
  }
  return {packed};
}

class RecurrentKernel final : public Kernel {
 public:
  /// With no `packed` weights, each run packs its own.
  RecurrentKernel(kernels::Cell cell, bool backwards, std::shared_ptr<const Packed> packed)
      : cell_(cell), backwards_(backwards), packed_(std::move(packed)) {}

  void run(Call& call) const override {
    const auto input = [&](size_t index) -> const View& {
      return call.input(packed_ && index > kWeights ? index - 1 : index);
    };
    const auto carried = [&](size_t index, size_t output) {
      std::copy_n(input(index).as<float>(), input(index).count(), call.output(output).as<float>());
      return call.output(output).as<float>();
    };
    const View& projected = input(kProjected);
    const View& y = call.output();
    const View& last = call.input(call.input_count() - 1);
    std::optional<Packed> own;
    const Packed& packed =
        packed_ ? *packed_ : own.emplace(pack(cell_, borrow(input(kWeights)), borrow(last), call.pool()));
    const bool has_codes = !packed.codes.empty();
    kernels::run_recurrence(
        {.cell = cell_,
         .steps = y.dim(0),
         .directions = y.dim(2),
         .batch = y.dim(1),
         .hidden = y.dim(3),
         .backwards = backwards_,
         .projected = {projected.as<float>(),
                       {projected.stride(0), projected.stride(2), projected.stride(1)}},
         .packed_weights = has_codes ? nullptr : packed.floats.data<float>(),
         .packed_codes = has_codes ? packed.codes.data() : nullptr,
         .scales = has_codes ? call.input(call.input_count() - 2).as<float>() : nullptr,
         .candidate_bias = cell_ == kernels::Cell::Gru ? input(kCandidateBias).as<float>() : nullptr,
         .lengths = input(kLengths).as<int64_t>(),
         .outputs = {y.as<float>(), {y.stride(0), y.stride(2), y.stride(1)}},
         .state = carried(kState, 1),
         .cell_state = cell_ == kernels::Cell::Lstm ? carried(kCellState, 2) : nullptr},
        call.pool());
  }

  double flops(Call& call) const override {
    return 2 * static_cast<double>(call.input(kProjected).count()) *
           static_cast<double>(call.output().dim(3));
  }

 private:
  kernels::Cell cell_;
  bool backwards_;
  std::shared_ptr<const Packed> packed_;
};

std::optional<Lowered> lower_recurrent(const Node& node, Lowering& with) {
  const auto& op = *node.as<ops::Recurrent>();
  if (!op.is_common(node.inputs)) return std::nullopt;
  const kernels::Cell cell = kernel_cell(op);
  std::vector<KernelInput> inputs = operands_of(node, Layout::Dense);
  inputs[kProjected].layout = Layout::Rows;
  std::shared_ptr<const Packed> packed;
  const Tensor* weights = node.inputs[kWeights]->constant();
  const Tensor* zeros = op.is_quantised ? node.inputs.back()->constant() : weights;
  if (weights != nullptr && zeros != nullptr) {
    packed =
        with.weights.get(*weights, "recurrent" + (op.is_quantised ? WeightCache::fingerprint(*zeros) : ""),
                         [&](const Tensor& aligned) { return pack(cell, aligned, *zeros, with.pool); });
    inputs.erase(inputs.begin() + kWeights);
  }
  return Lowered{
      .kernel = std::make_unique<RecurrentKernel>(cell, op.backwards, packed),
      .inputs = std::move(inputs),
      .name = fmt::format("recurrent{} {}", op.is_quantised ? "_int8" : "", node.output()->dim(3))};
}

const Lowers<ops::Recurrent> kRecurrentLowering(lower_recurrent);

}  // namespace
}  // namespace unbent::cpu
