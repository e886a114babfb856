#pragma once

#include <unbent/network.h>

// Operators and layers for a Network, with the meanings of their namesakes in PyTorch. Among the operands of
// each there must be a Value. Operands broadcast, but dtypes are never promoted; a number takes the dtype of
// the tensor beside it. Axes may be negative.

namespace unbent::build {

using Axes = std::vector<int64_t>;

Value operator+(const Operand& a, const Operand& b);
Value operator-(const Operand& a, const Operand& b);
Value operator*(const Operand& a, const Operand& b);
/// Integers truncate towards zero.
Value operator/(const Operand& a, const Operand& b);
Value operator==(const Operand& a, const Operand& b);
Value operator!=(const Operand& a, const Operand& b);
Value operator<(const Operand& a, const Operand& b);
Value operator<=(const Operand& a, const Operand& b);
Value operator>(const Operand& a, const Operand& b);
Value operator>=(const Operand& a, const Operand& b);
/// These four are logical, on bool.
Value operator&(const Operand& a, const Operand& b);
Value operator|(const Operand& a, const Operand& b);
Value operator^(const Operand& a, const Operand& b);
Value operator!(const Operand& x);
Value operator-(const Operand& x);

Value abs(const Operand& x);
Value sqrt(const Operand& x);
Value exp(const Operand& x);
Value log(const Operand& x);
Value sin(const Operand& x);
Value cos(const Operand& x);
Value tanh(const Operand& x);
Value sigmoid(const Operand& x);
Value relu(const Operand& x);
Value gelu(const Operand& x);
Value silu(const Operand& x);
Value pow(const Operand& base, const Operand& exponent);
Value minimum(const Operand& a, const Operand& b);
Value maximum(const Operand& a, const Operand& b);
Value where(const Operand& condition, const Operand& if_true, const Operand& if_false);
Value cast(const Operand& x, DType dtype);

// Sizes and positions below are integers, or Values that are int64 scalars.

Value size(const Operand& x, int64_t axis);
/// 0, 1 and so on, as int64.
Value arange(const Operand& count);
/// One size may be -1.
Value reshape(const Operand& x, const Operands& shape);
Value broadcast_to(const Operand& x, const Operands& shape);
Value permute(const Operand& x, const Axes& order);
Value unsqueeze(const Operand& x, int64_t axis);
Value squeeze(const Operand& x, int64_t axis);
/// As Python's start:stop:step.
Value slice(const Operand& x, int64_t axis, const Operand& start, const Operand& stop = {}, int64_t step = 1);
/// The axes of `indices` take the place of `axis`.
Value take(const Operand& x, const Operand& indices, int64_t axis = 0);
Value cat(const Operands& parts, int64_t axis = 0);
Value stack(const Operands& parts, int64_t axis = 0);
Value triu(const Operand& x, const Operand& diagonal = 0);
Value tril(const Operand& x, const Operand& diagonal = 0);

/// As [count, rank].
Value nonzero(const Operand& x);
Value masked_fill(const Operand& x, const Operand& mask, const Operand& value);
Value masked_select(const Operand& x, const Operand& mask);
/// A run throws Error if `source` has fewer elements than the broadcast mask has true ones.
Value masked_scatter(const Operand& x, const Operand& mask, const Operand& source);

/// No axes means all of them.
Value sum(const Operand& x, const Axes& axes = {}, bool keepdim = false);
Value mean(const Operand& x, const Axes& axes = {}, bool keepdim = false);
Value amax(const Operand& x, const Axes& axes = {}, bool keepdim = false);
Value amin(const Operand& x, const Axes& axes = {}, bool keepdim = false);
Value argmax(const Operand& x, int64_t axis, bool keepdim = false);
Value cumsum(const Operand& x, int64_t axis);
Value softmax(const Operand& x, int64_t axis);
Value log_softmax(const Operand& x, int64_t axis);

Value matmul(const Operand& a, const Operand& b);
/// `weight` is [outputs, inputs].
Value linear(const Operand& x, const Operand& weight, const Operand& bias = {});
/// Channels come second. Each list is empty, or has a number for each spatial axis.
Value conv(const Operand& x, const Operand& weight, const Operand& bias = {}, const Shape& stride = {},
           const Shape& padding = {}, const Shape& dilation = {}, int64_t groups = 1);
/// Both normalise over the axes from `axis` on.
Value layer_norm(const Operand& x, const Operand& weight = {}, const Operand& bias = {}, double eps = 1e-5,
                 int64_t axis = -1);
Value rms_norm(const Operand& x, const Operand& weight = {}, double eps = 1e-6, int64_t axis = -1);
/// On [batch, heads, length, size]; keys and values may have fewer heads. A bool mask is true where to
/// attend, and a float one is added.
Value scaled_dot_product_attention(const Operand& query, const Operand& key, const Operand& value,
                                   const Operand& attn_mask = {}, bool is_causal = false,
                                   std::optional<double> scale = {});

using LoopBody = std::function<Operands(const Value& iteration, const Values& states)>;
using LoopCondition = std::function<Operand(const Values& states)>;

/// Replaces the states by `body` of them, at most `count` times if that is given, and only while `condition`
/// holds if that is. A state may change its shape.
Values loop(const Operand& count, const Operands& states, const LoopBody& body,
            const LoopCondition& condition = {});

using Branch = std::function<Operands()>;

/// A run computes only the branch that a bool scalar picks.
Values cond(const Operand& condition, const Branch& if_true, const Branch& if_false);

}  // namespace unbent::build
