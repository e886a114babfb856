#include "ops/coupling.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/cancellation.h"
#include "base/memory.h"
#include "ir/storable.h"
#include "ops/inference.h"

namespace unbent::ops {
namespace {

/// The matrix Q for which the probabilities p minimise p'Qp.
void fill_form(const float* chances, int64_t classes, double* form) {
  std::fill_n(form, classes * classes, 0.0);
  for (int64_t i = 0; i < classes; ++i) {
    for (int64_t j = i + 1; j < classes; ++j) {
      const double wins = *chances++;
      form[i * classes + i] += (1 - wins) * (1 - wins);
      form[j * classes + j] += wins * wins;
      form[i * classes + j] = form[j * classes + i] = wins * (wins - 1);
    }
  }
}

/// Descends along one class at a time. `p` and its `slopes`, Qp, are scaled to a sum of 1 after each round.
void minimise(const double* form, int64_t classes, double* p, double* slopes, WorkMeter& meter) {
  constexpr int kMostRounds = 100;
  const double tolerance = 0.005 / static_cast<double>(classes);
  std::fill_n(p, classes, 1 / static_cast<double>(classes));
  for (int round = 0; round < kMostRounds; ++round, meter.add(classes * classes)) {
    for (int64_t i = 0; i < classes; ++i)
      slopes[i] = std::inner_product(p, p + classes, form + i * classes, 0.0);
    double value = std::inner_product(p, p + classes, slopes, 0.0);
    if (std::all_of(slopes, slopes + classes,
                    [&](double slope) { return std::abs(slope - value) < tolerance; }))
      return;
    double sum = 1;
    for (int64_t i = 0; i < classes; ++i) {
      const double* row = form + i * classes;
      const double step = (value / sum - slopes[i]) / row[i];
      p[i] += step;
      sum += step;
      value += step * (step * row[i] + 2 * slopes[i]);
      for (int64_t j = 0; j < classes; ++j) slopes[j] += step * row[j];
    }
    for (int64_t i = 0; i < classes; ++i) p[i] /= sum;
  }
}

}  // namespace

Facts CouplePairs::infer(Inference& in) const {
  expect_tensors(in, 1);
  expect_dtype(in[0], DType::F32, "the chances");
  expect_rank(in[0], 2, "the chances");
  require_within(in, classes, 2, INT16_MAX, "the number of classes");
  agree(in, classes * (classes - 1) / 2, in[0].shape[1], "the number of pairs");
  return {tensor_fact(DType::F32, {in[0].shape[0], classes})};
}

void CouplePairs::couple(const float* chances, int64_t rows, float* probabilities) const {
  const Scratch memory((classes + 2) * classes * sizeof(double));
  auto* p = memory.as<double>();
  double* form = p + 2 * classes;
  WorkMeter meter;
  for (int64_t row = 0; row < rows; ++row, meter.add(classes * classes)) {
    fill_form(chances + row * (classes * (classes - 1) / 2), classes, form);
    minimise(form, classes, p, p + classes, meter);
    for (int64_t i = 0; i < classes; ++i) *probabilities++ = static_cast<float>(p[i]);
  }
}

std::vector<Datum> CouplePairs::evaluate(const Evaluation& call) const {
  const Tensor out = call.allocate();
  couple(call.dense(0).data<float>(), out.shape()[0], out.data<float>());
  return {out};
}

const Storable kStorable{CouplePairs(2)};

}  // namespace unbent::ops
