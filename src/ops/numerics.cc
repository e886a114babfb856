#include "ops/numerics.h"

#include <algorithm>
#include <bit>
#include <complex>
#include <numbers>

#include "base/elements.h"
#include "ops/inference.h"

namespace unbent::ops {
namespace {

using Complex = std::complex<double>;

/// Without the checks for infinities that make the standard product slow.
Complex times(Complex a, Complex b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

Complex root_of_unity(size_t power, size_t order) {
  return std::polar(1.0, -2 * std::numbers::pi * static_cast<double>(power) / static_cast<double>(order));
}

/// Forward transforms of one length. A length that is no power of two becomes a convolution of a longer
/// one that is (Bluestein's algorithm).
class Transform {
 public:
  explicit Transform(size_t length)
      : work_(std::has_single_bit(length) ? length : std::bit_ceil(2 * length)) {
    for (size_t k = 0; k < work_.size() / 2; ++k) roots_.push_back(root_of_unity(k, work_.size()));
    if (work_.size() == length) return;
    filter_.resize(work_.size());
    for (size_t k = 0; k < length; ++k) {
      chirp_.push_back(root_of_unity(k * k % (2 * length), 2 * length));
      filter_[k] = filter_[(work_.size() - k) % work_.size()] =
          std::conj(chirp_[k]) / static_cast<double>(work_.size());
    }
    butterflies(filter_);
  }

  void operator()(std::span<Complex> signal) {
    if (chirp_.empty()) return butterflies(signal);
    std::ranges::fill(work_, 0);
    std::ranges::transform(signal, chirp_, work_.begin(), times);
    butterflies(work_);
    for (size_t k = 0; k < work_.size(); ++k) work_[k] = std::conj(times(work_[k], filter_[k]));
    butterflies(work_);
    for (size_t k = 0; k < signal.size(); ++k) signal[k] = times(std::conj(work_[k]), chirp_[k]);
  }

 private:
  void butterflies(std::span<Complex> x) const {
    const size_t n = x.size();
    for (size_t i = 1, reversed = 0; i < n; ++i) {
      reversed ^= n - (n >> (std::countr_zero(i) + 1));
      if (i < reversed) std::swap(x[i], x[reversed]);
    }
    for (size_t half = 1, step = n / 2; half < n; half *= 2, step /= 2) {
      for (size_t start = 0; start < n; start += 2 * half) {
        for (size_t k = 0; k < half; ++k) {
          const Complex odd = times(x[start + half + k], roots_[k * step]);
          x[start + half + k] = x[start + k] - odd;
          x[start + k] += odd;
        }
      }
    }
  }

  std::vector<Complex> work_;
  std::vector<Complex> roots_;
  std::vector<Complex> chirp_;
  std::vector<Complex> filter_;
};

/// Gaussian elimination with partial pivoting, in place.
double determinant_of(double* matrix, int64_t n) {
  double result = 1;
  for (int64_t k = 0; k < n; ++k) {
    double* top = matrix + k * n;
    double* pivot = top;
    for (double* row = top + n; row < matrix + n * n; row += n) {
      if (std::abs(row[k]) > std::abs(pivot[k])) pivot = row;
    }
    if (pivot != top) std::swap_ranges(top, top + n, pivot);
    result *= pivot == top ? top[k] : -top[k];
    for (double* row = top + n; row < matrix + n * n && top[k] != 0; row += n) {
      const double factor = row[k] / top[k];
      for (int64_t j = k + 1; j < n; ++j) row[j] -= factor * top[j];
    }
  }
  return result;
}

double log_add_exp(double a, double b) {
  if (a == b) return a + std::numbers::ln2;
  return a > b ? a + std::log1p(std::exp(b - a)) : b + std::log1p(std::exp(a - b));
}

Fact floats_of_rank_from(const Inference& in, int rank) {
  expect_tensors(in, 1);
  expect_floats(in[0]);
  if (rank_of(in[0]) < rank) fail("expected rank {} or more, found {}", rank, to_string(in[0]));
  return tensor_fact(in[0].dtype, in[0].shape);
}

}  // namespace

Facts Fourier::infer(Inference& in) const {
  Fact fact = floats_of_rank_from(in, 2);
  agree(in, 2, fact.shape.back(), "the number of parts of a complex number");
  return {fact};
}

std::vector<Datum> Fourier::evaluate(const Evaluation& call) const {
  const Tensor& x = call.tensor(0);
  if (x.count() == 0) return {call.allocate()};
  std::vector<double> parts = to_reals(x);
  std::vector<Complex> signal(x.shape()[x.rank() - 2]);
  Transform transform(signal.size());
  // Swapping the parts before and after turns the transform into its inverse.
  const size_t real = inverse ? 1 : 0;
  const double scale = inverse ? 1 / static_cast<double>(signal.size()) : 1;
  for (double* row = parts.data(); row < parts.data() + parts.size(); row += 2 * signal.size()) {
    for (size_t k = 0; k < signal.size(); ++k) signal[k] = {row[2 * k + real], row[2 * k + 1 - real]};
    transform(signal);
    for (size_t k = 0; k < signal.size(); ++k) {
      row[2 * k + real] = signal[k].real() * scale;
      row[2 * k + 1 - real] = signal[k].imag() * scale;
    }
  }
  return {from_reals(x.dtype(), x.shape(), parts)};
}

Facts Determinant::infer(Inference& in) const {
  Fact fact = floats_of_rank_from(in, 2);
  agree(in, fact.shape.end()[-2], fact.shape.back(), "the width of a square matrix");
  fact.shape.resize(fact.shape.size() - 2);
  return {fact};
}

std::vector<Datum> Determinant::evaluate(const Evaluation& call) const {
  std::vector<double> matrices = to_reals(call.tensor(0));
  const int64_t n = call.tensor(0).shape().back();
  const Tensor out = call.allocate();
  for (int64_t i = 0; i < out.count(); ++i) set_real(out, i, determinant_of(matrices.data() + i * n * n, n));
  return {out};
}

Facts RunningLogSumExp::infer(Inference& in) const { return {floats_of_rank_from(in, 1)}; }

std::vector<Datum> RunningLogSumExp::evaluate(const Evaluation& call) const {
  const Tensor& x = call.tensor(0);
  std::vector<double> values = to_reals(x);
  for (int64_t i = 0; i < x.count(); ++i) {
    if (i % x.shape().back() != 0) values[i] = log_add_exp(values[i - 1], values[i]);
  }
  return {from_reals(x.dtype(), x.shape(), values)};
}

}  // namespace unbent::ops
