// Operators of the domain ai.onnx.ml that prepare features and present results.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "onnx/import/importer.h"
#include "onnx/import/operators/learning.h"
#include "ops/grams.h"
#include "ops/text.h"

namespace unbent::onnx {
namespace {

using ops::Reduction;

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
  c.set_output(table.gather(find_keys(keys, input(c, 0)), 0));
}

void label_encoder(Context& c) { map_labels(c, labels(c, "keys"), labels(c, "values")); }

void category_mapper(Context& c) {
  const Tensor names = text_list(c, "cats_strings");
  const Tensor numbers = integer_list(c, "cats_int64s");
  c.input(0)->dtype() == DType::String ? map_labels(c, names, numbers) : map_labels(c, numbers, names);
}

/// In the first opset, the classes are numbered in order.
void class_encoder(Context& c) {
  const Tensor names = text_list(c, "classes_strings");
  const Tensor numbers(DType::I64, names.shape());
  std::iota(numbers.data<int64_t>(), numbers.data<int64_t>() + numbers.count(), 0);
  c.input(0)->dtype() == DType::String ? map_labels(c, names, numbers) : map_labels(c, numbers, names);
}

void one_hot_encoder(Context& c) {
  const bool is_text = c.input(0)->dtype() == DType::String;
  const std::string_view name = is_text ? "cats_strings" : "cats_int64s";
  const Tensor categories = is_text ? text_list(c, name) : integer_list(c, name);
  if (categories.count() == 0) fail("an input of {} needs attribute {}", c.input(0)->dtype(), name);
  const Expr x = input(c, 0).reshape({product(c.input(0)->shape())});
  const Expr found = find_keys(categories, is_text ? x : x.to(DType::I64));
  if (!c.flag("zeros", true)) {
    const Dim unknown = true_positions(found < 0)->dim(0);
    c.b.require(equal(unknown, 0), "attribute zeros is 0, but {} elements are of no category", {unknown});
  }
  // Each element is a text of one token, and each category a gram that is counted in it.
  const int64_t width = categories.count();
  std::vector<int64_t> grams;
  for (int64_t i = 0; i < width; ++i) grams.insert(grams.end(), {1, i, i});
  const Expr counts = x.with(c.b.add(ops::CountGrams(grams, width, width, 0), {found.unsqueeze(1)}));
  c.set_output(counts.reshape(joined(c.input(0)->shape(), {width})));
}

/// Each input's rows are cut or padded to their stated width.
void feature_vectorizer(Context& c) {
  const Shape& widths = c.integers("inputdimensions");
  expect_count("inputdimensions", widths.size(), c.inputs().size());
  Values parts;
  for (size_t i = 0; i < widths.size(); ++i) {
    if (widths[i] < 0 || widths[i] > kMaxExtent)
      fail("a width must be from 0 to {}, but is {}", kMaxExtent, widths[i]);
    const Expr x = c.input(i)->rank() < 2 ? input(c, i).with_rank(2) : input(c, i);
    const Dim found = product(dims_between(x, 1, x->rank()));
    const Expr rows = x.reshape({x->dim(0), found}).to(DType::F32);
    const Dim kept = min(found, Dim(widths[i]));
    parts.push_back(c.presume(equal(found, widths[i])) ? rows
                                                       : rows.slice(1, 0, kept).pad(1, 0, widths[i] - kept));
  }
  c.set_output(ops::concat(c.b, parts, 1));
}

/// The maps stay a matrix: see ValueInfo::labels.
void zip_map(Context& c) {
  const int64_t count = class_labels(c, "classlabels_int64s").count();
  const Expr scores = feature_rows(c);
  c.b.require(equal(scores->dim(1), count), "expected a score for each of {} labels, found {}",
              {count, scores->dim(1)});
  c.set_output(scores);
}

/// The keys of the columns of the matrix that stands for the map at the first input.
const Tensor& map_keys(const Context& c) {
  const Value* found = c.input(0);
  const std::vector<Port>& inputs = c.importer().model().graph.inputs;
  const auto port = std::ranges::find(inputs, c.node().inputs.front(), &Port::id);
  if (port == inputs.end() || !port->declared.labels)
    fail("expected a map that is an input of the model, found {}", to_string(found->fact));
  return *port->declared.labels;
}

Expr values_at(const Context& c, const Expr& keys) {
  const Expr columns = find_keys(map_keys(c), keys);
  return input(c, 0, 2).gather(columns, 1);
}

void dict_vectorizer(Context& c) {
  const bool by_text = map_keys(c).dtype() == DType::String;
  c.set_output(values_at(c, by_text ? Expr(c.b, c.b.constant(text_list(c, "string_vocabulary")))
                                    : integers(c, "int64_vocabulary")));
}

void cast_map(Context& c) {
  map_keys(c);
  const std::string_view type = choice(c, "cast_to", {"TO_FLOAT", "TO_STRING", "TO_INT64"});
  Expr x = input(c, 0, 2);
  const bool is_text = x->dtype() == DType::String;
  if (type == "TO_STRING" && !is_text)
    fail("only a map of strings can be cast to strings, found {}", x->dtype());
  if (choice(c, "map_form", {"DENSE", "SPARSE"}) == "SPARSE") {
    x = values_at(c, counting(c.b, positive(c, "max_map", 1)));
    if (is_text)
      x = where(equals(x, zero(c.b, DType::String)), x.with(c.b.constant(Tensor::of_strings({}, {"0"}))), x);
  }
  if (type == "TO_STRING") return c.set_output(x);
  const DType dtype = type == "TO_FLOAT" ? DType::F32 : DType::I64;
  c.set_output(is_text ? x.with(c.b.add(ops::CastText(dtype), {x})) : x.to(dtype));
}

constexpr Operator kTable[] = {
    {"ArrayFeatureExtractor", array_feature_extractor, {2}, 1, kLearning},
    {"Binarizer", binarizer, {1, "threshold"}, 1, kLearning},
    {"CastMap", cast_map, {1, "cast_to map_form max_map"}, 1, kLearning},
    {"CategoryMapper",
     category_mapper,
     {1, "cats_int64s cats_strings default_int64 default_string"},
     1,
     kLearning},
    {"DictVectorizer", dict_vectorizer, {1, "int64_vocabulary string_vocabulary"}, 1, kLearning},
    {"FeatureVectorizer", feature_vectorizer, {kAnyNumber, "inputdimensions"}, 1, kLearning},
    {"Imputer",
     imputer,
     {1, "imputed_value_floats imputed_value_int64s replaced_value_float replaced_value_int64"},
     1,
     kLearning},
    {"LabelEncoder", class_encoder, {1, "classes_strings default_int64 default_string"}, 1, kLearning},
    {"LabelEncoder",
     label_encoder,
     {1,
      "default_float default_int64 default_string default_tensor keys_floats keys_int64s keys_strings "
      "keys_tensor values_floats values_int64s values_strings values_tensor"},
     2,
     kLearning},
    {"Normalizer", normalizer, {1, "norm"}, 1, kLearning},
    {"OneHotEncoder", one_hot_encoder, {1, "cats_int64s cats_strings zeros"}, 1, kLearning},
    {"Scaler", scaler, {1, "offset scale"}, 1, kLearning},
    {"ZipMap", zip_map, {1, "classlabels_int64s classlabels_strings"}, 1, kLearning},
};

}  // namespace

Operators learning_feature_operators() { return kTable; }

}  // namespace unbent::onnx
