#include "engine/stored/stored_ops.h"

#include <algorithm>
#include <typeindex>

#include "ir/core_ops.h"
#include "ops/attention.h"
#include "ops/build.h"
#include "ops/keys.h"
#include "ops/linear_attention.h"
#include "ops/map.h"
#include "ops/masks.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/norms.h"
#include "ops/numerics.h"
#include "ops/quantised.h"
#include "ops/recurrent.h"
#include "ops/sequences.h"
#include "ops/suppression.h"
#include "ops/text.h"
#include "ops/views.h"

namespace unbent::ops {

// The archives find these by their first argument.

constexpr Fn last_of(const Decoder& /*in*/, Fn /*any*/) { return Fn::Select; }
constexpr Activation last_of(const Decoder& /*in*/, Activation /*any*/) { return Activation::Tanh; }
constexpr Cell last_of(const Decoder& /*in*/, Cell /*any*/) { return Cell::Lstm; }
constexpr NormKind last_of(const Decoder& /*in*/, NormKind /*any*/) { return NormKind::L2; }
constexpr PoolKind last_of(const Decoder& /*in*/, PoolKind /*any*/) { return PoolKind::AverageWithPads; }
constexpr Reduction last_of(const Decoder& /*in*/, Reduction /*any*/) { return Reduction::Mean; }
constexpr ZeroRows last_of(const Decoder& /*in*/, ZeroRows /*any*/) { return ZeroRows::AnyNan; }

// A structured binding stops compiling when its type gains a member.

void members(auto& archive, Check& check) {
  auto& [condition, message, sizes] = check;
  archive(condition, message, sizes);
}

void members(auto& archive, Step& step) {
  auto& [fn, dtype, args, real, integer] = step;
  archive(fn, dtype, args[0], args[1], args[2], real, integer);
}

void members(auto& archive, Window& window) {
  auto& [size, strides, dilations, before, after] = window;
  archive(size, strides, dilations, before, after);
}

void members(auto& archive, Epilogue& epilogue) {
  auto& [activation, bounds, slope, has_gate, has_residual, clamp] = epilogue;
  archive(activation, bounds.low, bounds.high, slope, has_gate, has_residual, clamp.low, clamp.high);
}

void members(auto& archive, Dequantise& format) {
  auto& [axis, block, packed_bits] = format;
  archive(axis, block, packed_bits);
}

/// A layer with any other activation has become a Loop.
void members(auto& archive, Recurrent::Activation& activation) {
  archive(activation.text);
  if (activation.text == "Relu") {
    activation.apply = [](Builder& b, Value* x) { return apply(b, Fn::Max, x, 0); };
  } else if (const bool gate = activation.text == "Sigmoid"; gate || activation.text == "Tanh") {
    activation.apply = [gate](Builder& b, Value* x) { return apply(b, gate ? Fn::Sigmoid : Fn::Tanh, {x}); };
  } else {
    throw Unstorable(fmt::format("a recurrent layer has the activation {}", activation.text));
  }
}

namespace {

struct Codec {
  std::type_index type;
  std::function<void(Encoder&, const Op&)> write;
  std::function<OpPtr(Decoder&)> read;
};

/// `blank` is any op of its type, and `fields` are all its attributes.
template <class T, class... Fields>
Codec codec(const T& blank, Fields... fields) {
  return {typeid(T),
          [=]([[maybe_unused]] Encoder& out, [[maybe_unused]] const Op& op) {
            (out(static_cast<const T&>(op).*fields), ...);
          },
          [=]([[maybe_unused]] Decoder& in) {
            auto op = std::make_shared<T>(blank);
            (in((*op).*fields), ...);
            return op;
          }};
}

/// An op is stored as its place in this list, which any release may change.
const std::vector<Codec>& codecs() {
  constexpr Reduction kSum = Reduction::Sum;
  static const std::vector<Codec> all = {
      codec(Require({}), &Require::check),
      codec(SizeTensor(DType::I64, {}, {}), &SizeTensor::dtype, &SizeTensor::shape, &SizeTensor::contents),
      codec(ReadSizes()),
      codec(Map({}), &Map::formula),
      codec(Iota(0), &Iota::count),
      codec(Reshape({}), &Reshape::shape),
      codec(Transpose({}), &Transpose::order),
      codec(Slice(0, 0, 0), &Slice::axis, &Slice::start, &Slice::count, &Slice::step),
      codec(Expand({}), &Expand::shape),
      codec(Concat(0), &Concat::axis),
      codec(Pad({}, {}), &Pad::before, &Pad::after),
      codec(Gather(0), &Gather::axis),
      codec(GatherRows()),
      codec(GatherElements(0), &GatherElements::axis),
      codec(GatherND(), &GatherND::batch_axes),
      codec(ScatterElements(0, kSum), &ScatterElements::axis, &ScatterElements::reduction),
      codec(ScatterND(kSum), &ScatterND::reduction),
      codec(NonZero()),
      codec(MaskedSelect(0), &MaskedSelect::count),
      codec(MaskedScatter()),
      codec(Reduce(kSum, {}), &Reduce::reduction, &Reduce::axes),
      codec(ArgReduce(kSum, 0), &ArgReduce::reduction, &ArgReduce::axis, &ArgReduce::last),
      codec(PrefixScan(kSum, 0), &PrefixScan::reduction, &PrefixScan::axis, &PrefixScan::exclusive,
            &PrefixScan::reverse),
      codec(TopK(0, 0, true), &TopK::axis, &TopK::count, &TopK::largest),
      codec(Softmax(0), &Softmax::axis, &Softmax::logarithm),
      codec(Norm(NormKind::L2, {}, 0), &Norm::kind, &Norm::axes, &Norm::epsilon),
      codec(MatMul()),
      codec(Linear(), &Linear::epilogue, &Linear::reaches_jump),
      codec(Conv({}, 1), &Conv::window, &Conv::groups),
      codec(ConvTranspose({}, 1), &ConvTranspose::window, &ConvTranspose::groups),
      codec(FusedConv({}, 1, false), &FusedConv::epilogue, &FusedConv::reaches_jump, &FusedConv::window,
            &FusedConv::groups, &FusedConv::transposed),
      codec(Pool(PoolKind::Max, {}, {}), &Pool::kind, &Pool::window, &Pool::positions),
      codec(Resample(0), &Resample::axis),
      codec(Dequantise(), &Dequantise::axis, &Dequantise::block, &Dequantise::packed_bits),
      codec(IntegerProduct(), &IntegerProduct::epilogue, &IntegerProduct::reaches_jump,
            &IntegerProduct::window),
      codec(NarrowLinear(Dequantise()), &NarrowLinear::epilogue, &NarrowLinear::reaches_jump,
            &NarrowLinear::format, &NarrowLinear::rounds_input),
      codec(Attention(), &Attention::least_norm, &Attention::replaces, &Attention::causal_offset,
            &Attention::causal_fill, &Attention::zero_rows, &Attention::inner_axes),
      codec(Rotary(false), &Rotary::interleaved),
      codec(LinearAttention(false, false), &LinearAttention::corrects, &LinearAttention::keeps_states),
      codec(Recurrent(), &Recurrent::cell, &Recurrent::backwards, &Recurrent::coupled, &Recurrent::clip,
            &Recurrent::activations),
      codec(MakeSequence(DType::F32), &MakeSequence::dtype),
      codec(SequenceInsert(0), &SequenceInsert::position),
      codec(SequenceErase(0), &SequenceErase::position),
      codec(SequenceAt(0), &SequenceAt::position),
      codec(SequenceConcat(0, false), &SequenceConcat::axis, &SequenceConcat::stack),
      codec(SplitToSequence(0, false), &SplitToSequence::axis, &SplitToSequence::keep_axis),
      codec(Fourier(false), &Fourier::inverse),
      codec(Determinant()),
      codec(RunningLogSumExp()),
      codec(SuppressBoxes(0), &SuppressBoxes::limit),
      codec(UniqueRows(false), &UniqueRows::sorted),
      codec(CastText(DType::F32), &CastText::dtype),
      codec(ChangeCase(false), &ChangeCase::upper),
      codec(JoinText()),
      codec(SplitText("", 0), &SplitText::delimiter, &SplitText::limit),
  };
  return all;
}

template <class... T>
bool is_one_of(const Op& op) {
  return ((typeid(op) == typeid(T)) || ...);
}

/// What the importer and the passes ensure, so that `infer` does not ask.
bool is_well_formed(const Op& op, const Values& inputs) {
  if (!is_one_of<SequenceInsert, SequenceErase, SequenceAt, SequenceConcat>(op) &&
      std::ranges::any_of(inputs, &Value::is_sequence)) {
    return false;
  }
  if (is_one_of<Require, SizeTensor>(op)) return inputs.empty();
  if (is_one_of<ReadSizes>(op)) return inputs.size() == 1;
  if (is_one_of<MaskedSelect, MaskedScatter>(op))
    return inputs.size() == (is_one_of<MaskedSelect>(op) ? 2 : 3);
  if (is_one_of<FusedConv>(op)) return inputs.size() > 1 && inputs[1]->dtype() == DType::F32;
  if (is_one_of<IntegerProduct>(op)) {
    constexpr int kHighestRank = 5;
    const bool convolves = static_cast<const IntegerProduct&>(op).window.has_value();
    return inputs.size() > IntegerProduct::kWeightZeros &&
           (!convolves || inputs[0]->rank() <= kHighestRank) &&
           inputs[IntegerProduct::kWeights]->constant() != nullptr &&
           inputs[IntegerProduct::kWeights]->constant()->count() > 0 &&
           inputs[IntegerProduct::kWeightZeros]->constant() != nullptr;
  }
  if (const auto* attention = dynamic_cast<const Attention*>(&op))
    return attention->inner_axes >= 0 && attention->inner_axes < kMaxRank;
  if (const auto* layer = dynamic_cast<const Recurrent*>(&op)) {
    const int64_t each = activation_count(layer->cell);
    return std::ssize(layer->activations) == each || std::ssize(layer->activations) == 2 * each;
  }
  return true;
}

}  // namespace

void write_op(Encoder& out, const Op& op) {
  const auto found = std::ranges::find(codecs(), std::type_index(typeid(op)), &Codec::type);
  if (found == codecs().end()) throw Unstorable(fmt::format("a {} cannot be stored", op.name()));
  out(found - codecs().begin());
  found->write(out, op);
}

OpPtr read_op(Decoder& in, const Values& inputs) {
  OpPtr op = codecs()[in.read_within(0, std::ssize(codecs()) - 1)].read(in);
  if (!is_well_formed(*op, inputs)) fail("a {} is malformed", op->name());
  return op;
}

}  // namespace unbent::ops
