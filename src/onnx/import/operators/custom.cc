#include "ops/custom.h"

#include <deque>

#include <algorithm>

#include "onnx/import/context.h"
#include "onnx/import/importer.h"
#include "onnx/read/declarations.h"

namespace unbent::onnx {
namespace {

Dim compute(const Dim& a, unbent_arithmetic arithmetic, const Dim& b) {
  switch (arithmetic) {
    case UNBENT_ADD:
      return a + b;
    case UNBENT_SUBTRACT:
      return a - b;
    case UNBENT_MULTIPLY:
      return a * b;
    case UNBENT_DIVIDE:
      return floor_div(a, b);
    case UNBENT_REMAINDER:
      return mod(a, b);
    case UNBENT_MIN:
      return min(a, b);
    case UNBENT_MAX:
      return max(a, b);
    case UNBENT_EQUAL:
      return equal(a, b);
    case UNBENT_LESS_EQUAL:
      return less_equal(a, b);
  }
  fail("the plugin asked for arithmetic number {}", static_cast<int>(arithmetic));
}

/// Our side of a plugin's `prepare`.
class Preparation : unbent_node {
 public:
  explicit Preparation(Context& c) : unbent_node(), c_(c) {
    op_.outputs.resize(c.output_count());
    is_set_.resize(c.output_count());
    for (size_t index = 0; index < c.input_count(); ++index) add_input(c.optional_input(index));
    input_count = operands_.size();
    inputs = operands_.data();
    output_count = c.output_count();
    attribute = Callback<&Preparation::find_attribute>::call;
    size = Callback<&Preparation::handle_of_constant>::call;
    compute = Callback<&Preparation::handle_of_result>::call;
    is_known = Callback<&Preparation::read_constant>::call;
    require = Callback<&Preparation::add_check>::call;
    set_output = Callback<&Preparation::add_output>::call;
    set_workspace = Callback<&Preparation::add_workspace>::call;
  }

  void run(const unbent_operator& definition) {
    void* state = nullptr;
    const char* message = definition.prepare(this, &state);
    op_.kernel.definition = &definition;
    op_.kernel.state = {state, [release = definition.release](void* held) {
                          if (held != nullptr && release != nullptr) release(held);
                        }};
    if (misuse_) std::rethrow_exception(misuse_);
    if (message != nullptr) fail("{}", message);
    for (size_t index = 0; index < output_count; ++index) {
      if (!is_set_[index]) fail("the plugin did not set output {}", index);
    }
    op_.outputs.push_back({.dtype = DType::U8, .shape = {workspace_}});
    for (const Fact& output : op_.outputs) {
      for (const Dim& extent : output.shape)
        op_.checks.push_back({less_equal(0, extent), "the plugin gave the size {}", {extent}});
    }
    // The state is the node's own, and an output tells that node from the others in every variant.
    op_.label = fmt::format("{} #{}", definition.name, std::ranges::max(c_.node().outputs));
    Values results = c_.b.add_all(std::make_shared<const ops::Custom>(std::move(op_)), values_);
    results.pop_back();
    c_.set_outputs(results);
  }

 private:
  /// A method as a C function. An exception cannot pass through the plugin, so it waits.
  template <auto kMethod>
  struct Callback;

  template <class Result, class... Args, Result (Preparation::*kMethod)(Args...)>
  struct Callback<kMethod> {
    static Result call(unbent_node* node, Args... args) {
      auto* self = static_cast<Preparation*>(node);
      try {
        return (self->*kMethod)(args...);
      } catch (...) {
        if (!self->misuse_) self->misuse_ = std::current_exception();
        return Result();
      }
    }
  };

  void add_input(Value* value) {
    op_.kernel.present.push_back(value != nullptr);
    unbent_operand& operand = operands_.emplace_back();
    if (value == nullptr) return;
    if (value->dtype() == DType::String) fail("a plugin cannot take strings");
    values_.push_back(value);
    op_.input_dtypes.push_back(value->dtype());
    std::vector<unbent_size>& shape = shapes_.emplace_back();
    for (const Dim& extent : value->shape()) shape.push_back(handle_of(extent));
    operand = {static_cast<int32_t>(value->dtype()), value->rank(), shape.data(), nullptr};
    if (value->constant() != nullptr)
      operand.constant = tensors_.emplace_back(value->constant()->dense()).data();
  }

  unbent_size handle_of(Dim dim) {
    dims_.push_back(std::move(dim));
    return {std::ssize(dims_)};
  }

  const Dim& dim_of(unbent_size given) const {
    if (given.handle < 1 || given.handle > std::ssize(dims_))
      fail("the plugin used a size that it was not given");
    return dims_[given.handle - 1];
  }

  const unbent_tensor* find_attribute(const char* name) {
    const Attribute* found = c_.node().find(name);
    if (found == nullptr) return nullptr;
    const Tensor& tensor = tensors_.emplace_back(constant_from(*found)->dense());
    void* data = tensor.data();
    if (tensor.dtype() == DType::String) {
      std::vector<const char*>& texts = texts_.emplace_back();
      for (const std::string* text : std::span(tensor.data<const std::string*>(), tensor.count()))
        texts.push_back(text->c_str());
      data = static_cast<void*>(texts.data());
    }
    return &attributes_.emplace_back(
        unbent_tensor{static_cast<int32_t>(tensor.dtype()), tensor.rank(), tensor.shape().data(), data});
  }

  unbent_size handle_of_constant(int64_t value) { return handle_of(value); }

  unbent_size handle_of_result(unbent_size a, unbent_arithmetic arithmetic, unbent_size b) {
    return handle_of(onnx::compute(dim_of(a), arithmetic, dim_of(b)));
  }

  int read_constant(unbent_size given, int64_t* value) {
    const Dim& dim = dim_of(given);
    if (dim.is_constant()) *value = dim.value();
    return dim.is_constant() ? 1 : 0;
  }

  void add_check(unbent_size truth, const char* message) {
    op_.checks.push_back({negate(equal(dim_of(truth), 0)), message, {}});
  }

  void add_output(size_t index, int32_t code, int32_t rank, const unbent_size* shape) {
    const std::optional<DType> dtype = dtype_from_onnx(code);
    if (!dtype || dtype == DType::String || rank < 0 || rank > kMaxRank) {
      fail("the plugin gave output {} type number {} and rank {}", index, code, rank);
    }
    if (index >= op_.outputs.size())
      fail("the plugin set output {}, but the node has {}", index, output_count);
    op_.outputs[index] = {.dtype = *dtype};
    for (const unbent_size extent : std::span(shape, rank))
      op_.outputs[index].shape.push_back(dim_of(extent));
    is_set_[index] = true;
  }

  void add_workspace(unbent_size bytes) { workspace_ = dim_of(bytes); }

  Context& c_;
  ops::Custom op_;
  Values values_;
  std::vector<bool> is_set_;
  Dim workspace_;
  std::exception_ptr misuse_;

  // What the plugin is given pointers and handles to.
  Dims dims_;
  std::vector<unbent_operand> operands_;
  std::deque<std::vector<unbent_size>> shapes_;
  std::deque<Tensor> tensors_;
  std::deque<std::vector<const char*>> texts_;
  std::deque<unbent_tensor> attributes_;
};

}  // namespace

void import_custom(Context& c) {
  Preparation(c).run(*c.importer().model().plugins.find(c.node().domain, c.op_type()));
}

}  // namespace unbent::onnx
