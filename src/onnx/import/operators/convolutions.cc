#include "onnx/import/operators/activations.h"
#include "onnx/import/operators/packed_sequences.h"
#include "onnx/import/operators/sliding.h"
#include "onnx/import/operators/state_window.h"

namespace unbent::onnx {
namespace {

/// Runs an op whose channels come last, and adds the input at `bias`.
template <class Op>
Expr convolved(const Context& c, Op op, const Expr& x, size_t bias = 2) {
  const Expr y = x.with(c.b.add(std::move(op), {x.move_axis(1, -1), c.input(1)}));
  return (c.has_input(bias) ? y + input(c, bias).reshape({y->dim(-1)}) : y).move_axis(-1, 1);
}

Expr convolution(const Context& c) {
  const Expr x = input(c, 0);
  return convolved(
      c, ops::Conv(read_window(c, kernel_size(c, c.input(1)), spatial_sizes(x)), positive(c, "group", 1)), x);
}

void conv(Context& c) { c.set_output(convolution(c)); }

void fused_conv(Context& c) {
  const Expr y = c.has_input(3) ? convolution(c) + input(c, 3) : convolution(c);
  c.set_output(c.has("activation") ? named_activation(c.text("activation"), y, c.reals("activation_params"))
                                   : y);
}

/// The spatial sizes that "output_shape" or "auto_pad" ask for; empty if the pads decide.
Dims requested_sizes(const Context& c, const ops::Window& window, const Dims& spatial) {
  const Shape& stated = c.integers("output_shape");
  Dims sizes(stated.begin() + (stated.size() == spatial.size() + 2 ? 2 : 0), stated.end());
  if (sizes.empty() && c.text("auto_pad", "").starts_with("SAME")) {
    for (size_t i = 0; i < spatial.size(); ++i) sizes.push_back(spatial[i] * window.strides[i]);
  }
  if (!sizes.empty()) expect_count("attribute output_shape", sizes.size(), spatial.size());
  return sizes;
}

template <bool kPadsAreInput>
void conv_transpose(Context& c) {
  const Dims spatial = spatial_sizes(c.input(0));
  ops::Window window = read_window(c, kernel_size(c, c.input(1)), spatial);
  if (kPadsAreInput && c.has_input(2)) {
    const Dims pads = sizes_input(c, 2, 2 * spatial.size());
    for (const Dim& pad : pads)
      c.b.require(both(less_equal(0, pad), less_equal(pad, kMaxExtent)),
                  "expected pads from 0 to {}, found {}", {kMaxExtent, pad});
    window.pad_before.assign(pads.begin(), pads.begin() + std::ssize(spatial));
    window.pad_after.assign(pads.begin() + std::ssize(spatial), pads.end());
  }
  Shape extra = c.integers("output_padding");
  if (extra.empty()) extra.resize(spatial.size());
  expect_count("attribute output_padding", extra.size(), spatial.size());
  const Dims requested = requested_sizes(c, window, spatial);
  const bool upper = c.text("auto_pad", "") == "SAME_UPPER";
  for (size_t i = 0; i < spatial.size(); ++i) {
    if (!requested.empty()) {
      const Dim total = (spatial[i] - 1) * window.strides[i] + reach(window, i) + extra[i] - requested[i];
      window.pad_before[i] = max(floor_div(upper ? total : total + 1, 2), 0);
      window.pad_after[i] = total - window.pad_before[i];
    }
    window.pad_after[i] = window.pad_after[i] - extra[i];
  }
  c.set_output(convolved(c, ops::ConvTranspose(std::move(window), positive(c, "group", 1)), input(c, 0),
                         kPadsAreInput ? 3 : 2));
}

struct Continued {
  Expr y;
  /// The past and then the input.
  Expr whole;
  /// How many positions a state has.
  int64_t history;
};

ops::Window causal_window(const Context& c) {
  ops::Window window = explicit_window(c, kernel_size(c, input(c, 1, 3)));
  window.dilations = {positive(c, "dilation", 1)};
  return window;
}

/// Of [batch, channels, length].
Expr activated_depthwise(const Context& c, const Expr& x, size_t bias = 2) {
  const Expr y = convolved(c, ops::Conv(causal_window(c), c.concrete(x->dim(1))), x, bias);
  return choice(c, "activation", {"none", "silu", "swish"}) == "none" ? y : y.apply(Fn::Silu);
}

/// A depthwise convolution of `x` [batch, channels, length] after a `past` that broadcasts.
Continued causal_convolution(const Context& c, const Expr& x, const Expr& past) {
  const int64_t history = reach(causal_window(c), 0) - 1;
  const Expr whole = x.with(ops::concat(c.b, {past.expand({x->dim(0), x->dim(1), history}), x}, 2));
  // A convolution needs at least one position.
  const Expr padded = whole.pad(2, 0, max(1 - x->dim(2), 0));
  return {activated_depthwise(c, padded).slice(2, 0, x->dim(2)), whole, history};
}

void causal_conv_with_state(Context& c) {
  const Expr x = input(c, 0, 3);
  const Continued result = causal_convolution(c, x, c.has_input(3) ? input(c, 3) : zero(c.b, x->dtype()));
  c.set_output(result.y);
  c.set_output(1, result.whole.slice(2, x->dim(2), result.history));
}

void microsoft_causal_conv(Context& c) {
  if (c.integer("ndim", 1) != 1) fail("attribute ndim must be 1, but is {}", c.integer("ndim"));
  if (c.integer("state_channels_last", -1) != -1)
    fail("attribute state_channels_last is not supported unless it is -1");
  if (c.wants(2)) fail("the output of state updates is not supported");
  const bool channels_last = c.flag("channels_last");
  const Expr given = channels_last ? input_of_rank_from(c, 0, 3) : input(c, 0, 3);
  const Dims channels = dims_between(given, 2, given->rank());
  const auto read = [&](const Expr& x) {
    return channels_last ? x.reshape({x->dim(0), x->dim(1), product(channels)}).move_axis(2, 1) : x;
  };
  const auto written = [&](const Expr& y) {
    return channels_last ? y.move_axis(1, 2).reshape(joined({y->dim(0), y->dim(2)}, channels)) : y;
  };
  const StateWindow window(c);
  const Expr x = read(given);
  const Continued result = causal_convolution(
      c, x, c.has_input(3) ? read(window.latest(3, given->rank())) : zero(c.b, x->dtype()));
  c.set_output(written(result.y));
  c.set_output(1, window.of(x->dim(2), [&](const Dim& steps) {
    return written(result.whole.slice(2, steps, result.history));
  }));
}

void packed_causal_conv(Context& c) {
  const Expr x = input(c, 0, 2);
  const int64_t history = reach(causal_window(c), 0) - 1;
  const PackedSequences packed(c, 2, x->dim(0), history);
  const Expr whole = packed.spaced(input(c, 4, 3).move_axis(1, 2), x);
  // First, so that the memory of `whole` is free for the result.
  c.set_output(1, packed.last_states(whole).move_axis(1, 2));
  const Expr y = activated_depthwise(c, whole.transpose({1, 0}).unsqueeze(0), 3).squeeze(0).transpose({1, 0});
  c.set_output(packed.unspaced(y));
  if (!c.wants(2)) return;
  // An update is the latest token alone.
  const PackedSequences latest(c, 2, x->dim(0), 1);
  const Expr none = zero(c.b, x->dtype());
  c.set_output(2, latest.first_states(latest.spaced(none, x), 5, none).squeeze(2));
}

constexpr Operator kTable[] = {
    {"CausalConvWithState", causal_conv_with_state, {4, "activation dilation"}},
    {"Conv", conv, {3, "auto_pad dilations group kernel_shape pads strides"}},
    {"ConvTranspose",
     conv_transpose<false>,
     {3, "auto_pad dilations group kernel_shape output_padding output_shape pads strides"}},
    {"ConvTransposeWithDynamicPads",
     conv_transpose<true>,
     {4, "auto_pad dilations group kernel_shape output_padding strides"},
     1,
     kMicrosoft},
    {"CausalConvWithState",
     microsoft_causal_conv,
     {4, "activation channels_last dilation ndim state_channels_last state_window"},
     1,
     kMicrosoft},
    {"FusedConv",
     fused_conv,
     {4, "activation activation_params auto_pad dilations group kernel_shape pads strides"},
     1,
     kMicrosoft},
    {"VarlenCausalConvWithState",
     packed_causal_conv,
     {6, "activation dilation state_update_capacity"},
     1,
     kMicrosoft},
};

}  // namespace

Operators convolution_operators() { return kTable; }

}  // namespace unbent::onnx
