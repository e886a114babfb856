#include "engine/stored/stored_ops.h"

#include <algorithm>

#include "ir/graph.h"
#include "ir/storable.h"

namespace unbent::ops {
namespace {

class FieldWriter final : public Fields {
 public:
  explicit FieldWriter(Encoder& out) : out_(out) {}

 private:
  using Fields::walk;

  int64_t number(int64_t value, int64_t /*low*/, int64_t /*high*/) override {
    out_(value);
    return value;
  }

  Form walk(std::string& text) override { return put(text); }
  Form walk(Dim& size) override { return put(size); }

  Form put(const auto& item) {
    out_(item);
    return Form::Value;
  }

  Encoder& out_;
};

class FieldReader final : public Fields {
 public:
  explicit FieldReader(Decoder& in) : in_(in) {}

 private:
  using Fields::walk;

  int64_t number(int64_t /*value*/, int64_t low, int64_t high) override { return in_.read_within(low, high); }
  size_t count(size_t /*items*/, size_t most) override { return std::min(in_.read_count(), most); }
  Form walk(std::string& text) override { return get(text); }
  Form walk(Dim& size) override { return get(size); }
  Form walk(DType& dtype) override { return get(dtype); }

  Form get(auto& item) {
    in_(item);
    return Form::Value;
  }

  Decoder& in_;
};

}  // namespace

void write_op(Encoder& out, const Op& op) {
  if (!Storable::blank(op.name())) throw Unstorable(fmt::format("a {} cannot be stored", op.name()));
  out(op.name());
  FieldWriter writer(out);
  op.show_fields(writer);
}

OpPtr read_op(Decoder& in, const Values& inputs) {
  const std::shared_ptr<Op> op = Storable::blank(in.read<std::string_view>());
  if (!op) fail("it has an op that no engine file holds");
  FieldReader reader(in);
  op->fields(reader);
  if (!op->takes_sequence() && std::ranges::any_of(inputs, &Value::is_sequence))
    fail("a {} takes no sequence", op->name());
  return op;
}

}  // namespace unbent::ops
