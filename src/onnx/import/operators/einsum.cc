#include <algorithm>

#include "onnx/import/operators/reading.h"

namespace unbent::onnx {
namespace {

/// A letter for each axis. The axes of an ellipsis are numbered from its end: 1, 2 and so on.
using Labels = std::string;

struct Labelled {
  Expr value;
  Labels labels;

  const Dim& size(char label) const { return value->dim(static_cast<int>(labels.find(label))); }
};

constexpr std::string_view kEllipsis = "...";

bool has(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }
bool is_letter(char label) { return (label >= 'a' && label <= 'z') || (label >= 'A' && label <= 'Z'); }

/// Those of `labels` that are, or are not, among `others`.
Labels filtered(Labels labels, const Labels& others, bool among) {
  std::erase_if(labels, [&](char label) { return has(others, label) != among; });
  return labels;
}

Labels parse_labels(std::string_view text, int64_t ellipsis_rank) {
  Labels labels(text);
  const size_t dots = labels.find(kEllipsis);
  if (dots != Labels::npos) labels.erase(dots, kEllipsis.size());
  if (!std::ranges::all_of(labels, is_letter))
    fail("the term '{}' must be letters and at most one ellipsis", text);
  for (int64_t i = 1; dots != Labels::npos && i <= ellipsis_rank; ++i)
    labels.insert(dots, 1, static_cast<char>(i));
  return labels;
}

/// Transposed to the order of `wanted`, with a size of 1 for each label that it lacks.
Expr arranged(const Labelled& term, const Labels& wanted) {
  std::vector<int> order;
  Dims shape;
  for (const char label : wanted) {
    if (has(term.labels, label)) order.push_back(static_cast<int>(term.labels.find(label)));
    shape.push_back(has(term.labels, label) ? term.size(label) : 1);
  }
  return term.value.transpose(std::move(order)).reshape(std::move(shape));
}

Dims sizes_along(const Labelled& term, const Labels& labels) {
  Dims sizes;
  for (const char label : labels) sizes.push_back(term.size(label));
  return sizes;
}

Labelled diagonals(Labelled term) {
  for (int axis = term.value->rank() - 1; axis > 0; --axis) {
    const int first = static_cast<int>(term.labels.find(term.labels[axis]));
    if (first == axis) continue;
    const Dim size = term.value->dim(first);
    Dims shape = term.value->shape();
    term.value.builder().require(equal(size, shape[axis]),
                                 "axes with one label must have one size, but have {} and {}",
                                 {size, shape[axis]});
    shape.erase(shape.begin() + axis);
    shape[first] = size * size;
    term.value =
        term.value.move_axis(axis, first + 1).reshape(std::move(shape)).slice(first, 0, size, size + 1);
    term.labels.erase(axis, 1);
  }
  return term;
}

Labelled summed_to(const Labelled& term, const Labels& needed) {
  std::vector<int> axes;
  for (const char label : filtered(term.labels, needed, false))
    axes.push_back(static_cast<int>(term.labels.find(label)));
  const Labels kept = filtered(term.labels, needed, true);
  return {term.value.sum(std::move(axes)).reshape(sizes_along(term, kept)), kept};
}

/// The product of two terms, summed over the labels that both have and that are not `needed`.
Labelled contracted(const Labelled& left, const Labelled& right, const Labels& needed) {
  const Labels shared = filtered(left.labels, right.labels, true);
  const Labels batch = filtered(shared, needed, true);
  const Labels inner = filtered(shared, needed, false);
  const Labels rows = filtered(left.labels, shared, false);
  const Labels columns = filtered(right.labels, shared, false);
  if (inner.empty())
    return {arranged(left, left.labels + columns) * arranged(right, left.labels + columns),
            left.labels + columns};

  Dims depth;
  for (const char label : inner) depth.push_back(broadcast(left.size(label), right.size(label)));
  const auto matrices = [&](const Labelled& term, const Labels& own) {
    const Dims leading = sizes_along(term, batch);
    const Expr whole =
        arranged(term, batch + own + inner).expand(joined(sizes_along(term, batch + own), depth));
    return whole.reshape(joined(leading, {product(sizes_along(term, own)), product(depth)}));
  };
  const Expr y = matrices(left, rows).matmul(matrices(right, columns).move_axis(-1, -2));
  const Dims shape =
      joined(joined(dims_between(y, 0, y->rank() - 2), sizes_along(left, rows)), sizes_along(right, columns));
  return {y.reshape(shape), batch + rows + columns};
}

std::vector<Labelled> parse_terms(const Context& c, std::string_view text) {
  expect_count("the list of inputs", c.input_count(), std::ranges::count(text, ',') + 1);
  std::vector<Labelled> terms;
  for (size_t i = 0; i < c.input_count(); ++i) {
    const std::string_view part = text.substr(0, text.find(','));
    text.remove_prefix(std::min(text.size(), part.size() + 1));
    const Expr x = input(c, i);
    terms.push_back({x, parse_labels(part, x->rank() - std::ssize(part) + std::ssize(kEllipsis))});
    if (std::ssize(terms.back().labels) != x->rank())
      fail("the term '{}' does not fit {}", part, to_string(x->fact));
  }
  return terms;
}

/// Without an arrow, the ellipsis and then, sorted, the letters that appear once.
Labels output_labels(std::string_view equation, const Labels& all) {
  int64_t ellipsis_rank = 0;
  for (const char label : all) ellipsis_rank = std::max<int64_t>(ellipsis_rank, is_letter(label) ? 0 : label);
  if (const size_t arrow = equation.find("->"); arrow != std::string_view::npos) {
    Labels labels = parse_labels(equation.substr(arrow + 2), ellipsis_rank);
    for (const char label : labels) {
      if (!has(all, label) || labels.find(label) != labels.rfind(label))
        fail("the output's label '{}' is repeated or in no input", label);
    }
    return labels;
  }
  Labels labels = parse_labels(kEllipsis, ellipsis_rank);
  for (char label = 'A'; label <= 'z'; ++label) {
    if (std::ranges::count(all, label) == 1) labels += label;
  }
  return labels;
}

void einsum(Context& c) {
  std::string equation(c.text("equation"));
  std::erase(equation, ' ');
  const std::vector<Labelled> terms =
      parse_terms(c, std::string_view(equation).substr(0, equation.find("->")));
  Labels later;
  for (const Labelled& term : terms) later += term.labels;
  const Labels output = output_labels(equation, later);
  later.erase(0, terms[0].labels.size());
  Labelled result = summed_to(diagonals(terms[0]), output + later);
  for (size_t i = 1; i < terms.size(); ++i) {
    later.erase(0, terms[i].labels.size());
    const Labels needed = output + later;
    result = contracted(result, summed_to(diagonals(terms[i]), needed + result.labels), needed);
  }
  c.set_output(arranged(result, output));
}

constexpr Operator kTable[] = {
    {"Einsum", einsum, {kAnyNumber, "equation"}},
};

}  // namespace

Operators einsum_operators() { return kTable; }

}  // namespace unbent::onnx
