// Element-wise kernels, written from their formulas, and tensors that the host describes.

#include "ops/map.h"

#include <algorithm>

#include "backends/cuda/lookups.h"
#include "backends/cuda/lowering.h"
#include "base/elements.h"
#include "ir/core_ops.h"

namespace unbent::cuda {
namespace {

std::string literal_text(const Step& step) {
  if (!is_float(step.dtype))
    return fmt::format("cast<{}>({:#x}UL)", type_name(step.dtype), static_cast<uint64_t>(step.integer));
  uint64_t bits = 0;
  unbent::store(step.dtype, std::span(&step.real, 1), &bits, false);
  return fmt::format("bit_cast<{}>(u{}({:#x}UL))", type_name(step.dtype), 8 * size_of(step.dtype), bits);
}

using Tables = std::vector<LookupMap::Table>;

/// `inputs` counts the tables' indices too.
std::string input_text(const Step& step, size_t inputs, const Tables& tables) {
  const auto place = [](size_t input) { return fmt::format("arguments.arrays[{0}], at.of[{0}]", input + 1); };
  const size_t table = std::ranges::find(tables, step.args[0], &LookupMap::Table::operand) - tables.begin();
  if (table == tables.size())
    return fmt::format("element<{}>({})", type_name(step.dtype), place(step.args[0]));
  return fmt::format("look_up<{}>({}, element<i64>({}), arguments.lookups[{}])", type_name(step.dtype),
                     place(step.args[0]), place(inputs - tables.size() + table), table);
}

std::string step_text(const Formula& formula, const Step& step) {
  const std::string_view type = type_name(step.dtype);
  const auto [a, b, c] = step.args;
  if (step.fn == Fn::Literal) return literal_text(step);
  if (step.fn == Fn::Select) return fmt::format("t{} ? t{} : t{}", a, b, c);
  if (step.fn == Fn::Bitcast && step.dtype != DType::Bool) return fmt::format("bit_cast<{}>(t{})", type, a);
  if (step.fn <= Fn::Bitcast) return fmt::format("cast<{}>(widen(t{}))", type, a);
  if (step.fn == Fn::Not && step.dtype == DType::Bool) return fmt::format("!t{}", a);
  const bool needs_reals = step.fn >= Fn::Sqrt && step.fn <= Fn::Atanh && !is_float(formula[a].dtype);
  return fmt::format("cast<{}>(fn_{}({}(t{}){}))", type, name_of(step.fn), needs_reals ? "double" : "widen",
                     a, arity(step.fn) == 2 ? fmt::format(", widen(t{})", b) : "");
}

/// `stored` differs from the formula's dtype where the result is kept as float16.
Entry entry_for(const Formula& formula, size_t inputs, const Tables& tables, DType stored) {
  std::string body =
      fmt::format("map<{}>(arguments, [&](const Offsets<{}>& at) {{\n", type_name(stored), inputs + 1);
  for (size_t i = 0; i < formula.size(); ++i)
    body += fmt::format(
        "  const {} t{} = {};\n", type_name(formula[i].dtype), i,
        formula[i].fn == Fn::Input ? input_text(formula[i], inputs, tables) : step_text(formula, formula[i]));
  const std::string result = fmt::format("t{}", formula.size() - 1);
  body += fmt::format("  return {};\n}})",
                      stored == formula.back().dtype ? result : fmt::format("cast<Half>({})", result));
  return {"functions",
          tables.empty() ? fmt::format("Arrays<{}>", inputs + 1)
                         : fmt::format("ArraysAndLookups<{}, {}>", inputs + 1, tables.size()),
          std::move(body)};
}

/// An ArraysAndLookups of any lengths, which is planned again only when a layout changes.
class MapWalk {
 public:
  void plan(const Call& call, const Tables& tables) {
    std::vector<Strided> operands{strided(call.output())};
    for (size_t i = 0; i < call.input_count(); ++i) operands.push_back(strided(call.input(i)));
    bytes_.resize(sizeof(Space) + operands.size() * sizeof(Array) + tables.size() * sizeof(Lookup));
    auto* lookup = reinterpret_cast<Lookup*>(arrays() + operands.size());
    for (const auto& [operand, site] : tables) {
      const View& table = call.input(operand);
      *lookup++ = {table.dim(0), table.stride(0), stream_of(call).fault(), &site};
      operands[operand + 1].strides = {};
      operands[operand + 1].strides[call.output().rank() - 1] = table.stride(1);
    }
    plan_walk(call.output().shape(), operands, *reinterpret_cast<Space*>(bytes_.data()), arrays());
  }

  std::span<const std::byte> bind(const Call& call) {
    arrays()[0].data = call.output().data;
    for (size_t i = 0; i < call.input_count(); ++i) arrays()[i + 1].data = call.input(i).data;
    return bytes_;
  }

 private:
  Array* arrays() { return reinterpret_cast<Array*>(bytes_.data() + sizeof(Space)); }

  std::vector<std::byte> bytes_;
};

}  // namespace

Lowered lower_map(const Node& node, Lowering& with) {
  const auto* looks_up = node.as<LookupMap>();
  const Tables tables = looks_up != nullptr ? looks_up->tables : Tables();
  const Entry entry = entry_for(looks_up != nullptr ? looks_up->formula : node.as<ops::Map>()->formula,
                                node.inputs.size(), tables, node.output()->dtype());
  return lowered_as(node, [function = with.module.add(entry), tables](Call& call) {
    auto& walk = call.state<MapWalk>();
    if (call.layout_changed()) walk.plan(call, tables);
    stream_of(call).launch(*function, for_batches(call.output().count()), walk.bind(call));
  });
}

Lowered lower_iota(const Node& node, Lowering& /*with*/) {
  return lowered_as(node, [](Call& call) {
    const View& out = call.output();
    stream_of(call).launch(Builtin::Iota, for_threads(out.count()), Iota{out.as<i64>(), out.count()});
  });
}

Lowered lower_size_tensor(const Node& node, Lowering& with) {
  static_assert(std::size(Literal{}.elements) >= kMaxContents);
  const auto& op = *node.as<SizeTensor>();
  const auto run = [shape = constants_of(op.shape).value(),
                    contents = with.sizes.scalars(op.contents)](Call& call) {
    const View& out = call.allocate(0, shape);
    Literal literal{out.data, out.count(), static_cast<i64>(size_of(out.dtype()))};
    for (size_t i = 0; i < contents.size(); ++i)
      literal.elements[i] = wrap_to(out.dtype(), call.size(contents[i]));
    // A counter that is a loop's state is then never read back.
    out.block->mirror.assign(literal.elements, literal.elements + literal.count);
    stream_of(call).launch(Builtin::Literal, for_threads(literal.count), literal);
  };
  return lowered_as(node, run, Placement::Own);
}

}  // namespace unbent::cuda
