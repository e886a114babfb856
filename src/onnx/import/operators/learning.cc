#include <cmath>

#include "base/elements.h"
#include "onnx/import/operators/reading.h"
#include "ops/forest.h"
#include "ops/movement.h"
#include "ops/norms.h"

// Classical machine learning: the domain ai.onnx.ml.

namespace unbent::onnx {
namespace {

using ops::Reduction;

constexpr std::string_view kDomain = "ai.onnx.ml";

Expr reals(const Context& c, std::string_view name) { return {c.b, c.b.constant(real_list(c, name))}; }
Expr integers(const Context& c, std::string_view name) { return {c.b, c.b.constant(integer_list(c, name))}; }

/// The keys or the values of a label encoder, in whichever attribute holds them.
Tensor labels(const Context& c, const std::string& role) {
  if (c.has(role + "_strings")) return text_list(c, role + "_strings");
  if (c.has(role + "_int64s")) return integer_list(c, role + "_int64s");
  if (c.has(role + "_floats")) return real_list(c, role + "_floats");
  const Tensor& tensor = c.tensor(role + "_tensor");
  return tensor.reshaped({tensor.count()});
}

void array_feature_extractor(Context& c) {
  const Expr x = c.input(0)->rank() == 1 ? input(c, 0).with_rank(2) : input(c, 0);
  c.set_output(x.gather(input(c, 1).reshape({product(c.input(1)->shape())}), -1));
}

void binarizer(Context& c) {
  c.set_output((input(c, 0).floated() > c.real("threshold", 0)).to(c.input(0)->dtype()));
}

void scaler(Context& c) {
  c.set_output((input(c, 0).to(DType::F32) - reals(c, "offset")) * reals(c, "scale"));
}

void imputer(Context& c) {
  const Expr x = input(c, 0);
  if (!is_float(x->dtype())) {
    return c.set_output(where(equals(x, c.integer("replaced_value_int64", 0)),
                              integers(c, "imputed_value_int64s").to(x->dtype()), x));
  }
  const float missing = c.real("replaced_value_float", 0);
  c.set_output(where(std::isnan(missing) ? x.apply(Fn::IsNan) : equals(x, missing),
                     reals(c, "imputed_value_floats").to(x->dtype()), x));
}

void normalizer(Context& c) {
  const Expr x = input(c, 0).to(DType::F32);
  const std::string_view kind = choice(c, "norm", {"MAX", "L1", "L2"});
  const Expr norm = kind == "MAX"  ? x.reduce(Reduction::Max, {-1})
                    : kind == "L1" ? x.apply(Fn::Abs).sum({-1})
                                   : (x * x).sum({-1}).apply(Fn::Sqrt);
  c.set_output(where(equals(norm, 0), x, x / norm));
}

Tensor default_label(const Context& c, DType dtype) {
  if (c.has("default_tensor")) return c.tensor("default_tensor");
  if (dtype == DType::String)
    return Tensor::of_strings({}, {std::string(c.text("default_string", "_Unused"))});
  return is_float(dtype) ? Tensor::of<float>({}, {c.real("default_float", -0.0F)})
                         : Tensor::of<int64_t>({}, {c.integer("default_int64", -1)});
}

/// The default follows the values, where an index of -1 finds it.
void map_labels(Context& c, const Tensor& keys, const Tensor& values) {
  expect_count("the list of values", values.count(), keys.count());
  const Expr fallback(c.b, c.b.constant(default_label(c, values.dtype())));
  const Expr table(c.b,
                   ops::concat(c.b, {c.b.constant(values), fallback.to(values.dtype()).reshape({1})}, 0));
  c.set_output(table.gather(find_rows(keys, input(c, 0)), 0));
}

void label_encoder(Context& c) { map_labels(c, labels(c, "keys"), labels(c, "values")); }

void category_mapper(Context& c) {
  const Tensor names = text_list(c, "cats_strings");
  const Tensor numbers = integer_list(c, "cats_int64s");
  c.input(0)->dtype() == DType::String ? map_labels(c, names, numbers) : map_labels(c, numbers, names);
}

int64_t link_to(int64_t number, int64_t is_leaf) {
  if (number < 0) fail("a tree refers to node {}", number);
  return is_leaf != 0 ? ~number : number;
}

ops::Forest read_forest(const Context& c) {
  const std::vector<double> splits = to_reals(c.tensor("nodes_splits"));
  const auto column = [&](std::string_view name) {
    Shape values = name == "nodes_modes" ? to_integers(c.tensor(name)) : c.integers(name);
    if (values.empty() && name == "nodes_missing_value_tracks_true") values.resize(splits.size());
    expect_count(name, values.size(), splits.size());
    return values;
  };
  const Shape modes = column("nodes_modes");
  const Shape nan_is_true = column("nodes_missing_value_tracks_true");
  const Shape features = column("nodes_featureids");
  const Shape links[] = {column("nodes_truenodeids"), column("nodes_trueleafs"), column("nodes_falsenodeids"),
                         column("nodes_falseleafs")};
  const std::vector<double> members =
      c.has("membership_values") ? to_reals(c.tensor("membership_values")) : std::vector<double>();

  ops::Forest forest;
  size_t member = 0;
  for (size_t i = 0; i < splits.size(); ++i) {
    if (modes[i] < 0 || modes[i] > static_cast<int>(ops::Forest::Test::Member))
      fail("{} is no mode of a node", modes[i]);
    auto& branch = forest.branches.emplace_back(
        ops::Forest::Branch{static_cast<ops::Forest::Test>(modes[i]), nan_is_true[i] != 0, features[i],
                            splits[i], link_to(links[0][i], links[1][i]), link_to(links[2][i], links[3][i])});
    if (branch.test != ops::Forest::Test::Member) continue;
    for (; member < members.size() && !std::isnan(members[member]); ++member)
      branch.members.push_back(members[member]);
    ++member;
  }
  for (const int64_t root : c.integers("tree_roots")) forest.roots.push_back(link_to(root, 0));
  return forest;
}

Expr post_transformed(const Context& c, const Expr& scores) {
  enum : uint8_t { kNone, kSoftmax, kLogistic, kSoftmaxZero };
  const auto softmax = [&](const Expr& x) { return x.with(c.b.add(ops::Softmax(1), {x})); };
  switch (const int64_t transform = c.integer("post_transform", kNone)) {
    case kNone:
      return scores;
    case kSoftmax:
      return softmax(scores);
    case kLogistic:
      return scores.apply(Fn::Sigmoid);
    case kSoftmaxZero:
      return where(equals(scores, 0), 0, softmax(where(equals(scores, 0), -HUGE_VAL, scores)));
    default:
      fail("attribute post_transform must be from 0 to 3, but is {}", transform);
  }
}

void tree_ensemble(Context& c) {
  constexpr Reduction kAggregates[] = {Reduction::Mean, Reduction::Sum, Reduction::Min, Reduction::Max};
  const int64_t function = c.integer("aggregate_function", 1);
  if (function < 0 || function >= std::ssize(kAggregates))
    fail("attribute aggregate_function must be from 0 to 3, but is {}", function);
  const Reduction reduction = kAggregates[function];
  const Expr x = input(c, 0, 2);
  const Expr leaves = x.with(c.b.add(ops::FindLeaves(read_forest(c)), {x}));
  const Expr targets = integers(c, "leaf_targetids").gather(leaves, 0);
  const Expr weights = x.with(c.b.constant(c.tensor("leaf_weights"))).widened().gather(leaves, 0);
  const double start = reduction == Reduction::Min ? HUGE_VAL : reduction == Reduction::Max ? -HUGE_VAL : 0;
  const Expr blank = ExprOrNumber(start).beside(weights).expand({x->dim(0), positive(c, "n_targets")});
  Expr scores = x.with(
      c.b.add(ops::ScatterElements(1, start == 0 ? Reduction::Sum : reduction), {blank, targets, weights}));
  if (start != 0) scores = where(equals(scores, start), 0, scores);
  if (reduction == Reduction::Mean) scores = scores / leaves->dim(1);
  c.set_output(post_transformed(c, scores).to(x->dtype()));
}

constexpr Operator kTable[] = {
    {"ArrayFeatureExtractor", array_feature_extractor, {2}, 1, kDomain},
    {"Binarizer", binarizer, {1, "threshold"}, 1, kDomain},
    {"CategoryMapper",
     category_mapper,
     {1, "cats_int64s cats_strings default_int64 default_string"},
     1,
     kDomain},
    {"Imputer",
     imputer,
     {1, "imputed_value_floats imputed_value_int64s replaced_value_float replaced_value_int64"},
     1,
     kDomain},
    {"LabelEncoder",
     label_encoder,
     {1,
      "default_float default_int64 default_string default_tensor keys_floats keys_int64s keys_strings "
      "keys_tensor values_floats values_int64s values_strings values_tensor"},
     2,
     kDomain},
    {"Normalizer", normalizer, {1, "norm"}, 1, kDomain},
    {"Scaler", scaler, {1, "offset scale"}, 1, kDomain},
    {"TreeEnsemble",
     tree_ensemble,
     {1,
      "aggregate_function leaf_targetids leaf_weights membership_values n_targets nodes_falseleafs "
      "nodes_falsenodeids nodes_featureids nodes_missing_value_tracks_true nodes_modes nodes_splits "
      "nodes_trueleafs nodes_truenodeids post_transform tree_roots"},
     5,
     kDomain},
};

}  // namespace

Operators learning_operators() { return kTable; }

}  // namespace unbent::onnx
