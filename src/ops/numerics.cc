#include "ops/numerics.h"

#include <algorithm>
#include <bit>
#include <complex>
#include <limits>
#include <numbers>

#include "base/cancellation.h"
#include "base/elements.h"
#include "ir/graph.h"
#include "ir/storable.h"
#include "ops/inference.h"
#include "ops/strided.h"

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

/// A tensor and no vector, so that it counts against the memory limit.
Tensor complex_zeros(int64_t count) { return Tensor::zeros(DType::F64, {count, 2}); }

/// Forward transforms of one length. A length that is no power of two becomes a convolution of a longer
/// one that is (Bluestein's algorithm).
class Transform {
 public:
  explicit Transform(int64_t length)
      : size_(std::has_single_bit<uint64_t>(length)
                  ? length
                  : static_cast<int64_t>(std::bit_ceil<uint64_t>(2 * length))),
        roots_(complex_zeros(size_ / 2)) {
    for_each_polled(0, size_ / 2, [&](int64_t k) { roots_.data<Complex>()[k] = root_of_unity(k, size_); });
    if (size_ == length) return;
    work_ = complex_zeros(size_);
    chirp_ = complex_zeros(length);
    filter_ = complex_zeros(size_);
    auto* filter = filter_.data<Complex>();
    for_each_polled(0, length, [&](int64_t k) {
      const Complex chirp = chirp_.data<Complex>()[k] = root_of_unity(k * k % (2 * length), 2 * length);
      filter[k] = filter[(size_ - k) % size_] = std::conj(chirp) / static_cast<double>(size_);
    });
    butterflies(filter);
  }

  void operator()(Complex* signal) const {
    const int64_t length = chirp_.shape()[0];
    if (length == 0) return butterflies(signal);
    auto* work = work_.data<Complex>();
    const auto* chirp = chirp_.data<Complex>();
    const auto* filter = filter_.data<Complex>();
    for_each_polled(0, size_, [&](int64_t k) { work[k] = k < length ? times(signal[k], chirp[k]) : 0; });
    butterflies(work);
    for_each_polled(0, size_, [&](int64_t k) { work[k] = std::conj(times(work[k], filter[k])); });
    butterflies(work);
    for_each_polled(0, length, [&](int64_t k) { signal[k] = times(std::conj(work[k]), chirp[k]); });
  }

 private:
  void butterflies(Complex* x) const {
    constexpr int64_t kBetweenPolls = 1 << 14;
    const int64_t n = size_;
    const auto* roots = roots_.data<Complex>();
    int64_t reversed = 0;
    for_each_polled(1, n, [&](int64_t i) {
      reversed ^= n - (n >> (std::countr_zero<uint64_t>(i) + 1));
      if (i < reversed) std::swap(x[i], x[reversed]);
    });
    for (int64_t half = 1, step = n / 2; half < n; half *= 2, step /= 2) {
      const int64_t piece = std::min(n, std::max(kBetweenPolls, 2 * half));
      for (int64_t first = 0; first < n; first += piece) {
        if (n >= kBetweenPolls) poll_cancellation();
        for (int64_t start = first; start < first + piece; start += 2 * half) {
          for (int64_t k = 0; k < half; ++k) {
            const Complex odd = times(x[start + half + k], roots[k * step]);
            x[start + half + k] = x[start + k] - odd;
            x[start + k] += odd;
          }
        }
      }
    }
  }

  int64_t size_;
  Tensor roots_;
  Tensor work_;
  Tensor chirp_;
  Tensor filter_;
};

/// Gaussian elimination with partial pivoting, in place.
double determinant_of(double* matrix, int64_t n, WorkMeter& meter) {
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
      meter.add(n - k);
      const double factor = row[k] / top[k];
      for (int64_t j = k + 1; j < n; ++j) row[j] -= factor * top[j];
    }
  }
  return result;
}

/// Gauss-Jordan elimination with partial pivoting. It spoils `matrix`, and `inverse` starts as zeros.
void invert(double* matrix, double* inverse, int64_t n, WorkMeter& meter) {
  for (int64_t k = 0; k < n; ++k) inverse[k * n + k] = 1;
  for (int64_t k = 0; k < n; ++k) {
    int64_t best = k;
    for (int64_t i = k + 1; i < n; ++i) {
      if (std::abs(matrix[i * n + k]) > std::abs(matrix[best * n + k])) best = i;
    }
    const double pivot = matrix[best * n + k];
    for (double* side : {matrix, inverse}) {
      if (best != k) std::swap_ranges(side + k * n, side + (k + 1) * n, side + best * n);
      for (int64_t j = 0; j < n; ++j) side[k * n + j] /= pivot;
    }
    for (int64_t i = 0; i < n; ++i) {
      if (i == k) continue;
      meter.add(n);
      const double factor = matrix[i * n + k];
      for (double* side : {matrix, inverse}) {
        for (int64_t j = 0; j < n; ++j) side[i * n + j] -= factor * side[k * n + j];
      }
    }
  }
}

double log_add_exp(double a, double b) {
  if (a == b) return a + std::numbers::ln2;
  return a > b ? a + std::log1p(std::exp(b - a)) : b + std::log1p(std::exp(a - b));
}

/// A dense copy.
Tensor doubles_of(const Tensor& x) { return x.dtype() == DType::F64 ? x.clone() : converted(x, DType::F64); }

Fact floats_of_rank_from(const Inference& in, int rank) {
  expect_tensors(in, 1);
  expect_floats(in[0]);
  if (rank_of(in[0]) < rank) fail("expected rank {} or more, found {}", rank, to_string(in[0]));
  return tensor_fact(in[0].dtype, in[0].shape);
}

Fact square_matrices(Inference& in) {
  Fact fact = floats_of_rank_from(in, 2);
  agree(in, fact.shape.end()[-2], fact.shape.back(), "the width of a square matrix");
  return fact;
}

}  // namespace

Facts Fourier::infer(Inference& in) const {
  Fact fact = floats_of_rank_from(in, 2);
  require_within(in, std::exchange(fact.shape.back(), 2), 1, 2, "the number of parts of a number");
  Dim& length = fact.shape.end()[-2];
  if (onesided) length = min(length, floor_div(length, 2) + 1);
  return {fact};
}

int Fourier::input_axis(const Values& inputs, size_t /*input*/, int output_axis) const {
  return output_axis < inputs[0]->rank() - 2 ? output_axis : kMixed;
}

std::vector<Datum> Fourier::evaluate(const Evaluation& call) const {
  const Tensor& x = call.tensor(0);
  if (x.count() == 0) return {call.allocate()};
  const Tensor given = doubles_of(x);
  Shape shape = x.shape();
  const int64_t each = std::exchange(shape.back(), 2);
  const Tensor parts = Tensor::zeros(DType::F64, shape);
  for_each_polled(0, given.count(), [&](int64_t i) {
    parts.data<double>()[i / each * 2 + i % each] = given.data<double>()[i];
  });
  const int64_t length = x.shape()[x.rank() - 2];
  const Transform transform(length);
  // Swapping the parts before and after turns the transform into its inverse.
  const auto swap_parts = [&](Complex* signal, double scale) {
    for_each_polled(0, length,
                    [&](int64_t k) { signal[k] = Complex(signal[k].imag(), signal[k].real()) * scale; });
  };
  WorkMeter meter;
  for (int64_t first = 0; 2 * first < parts.count(); first += length) {
    meter.add(length);
    Complex* signal = parts.data<Complex>() + first;
    if (inverse) swap_parts(signal, 1);
    transform(signal);
    if (inverse) swap_parts(signal, 1 / static_cast<double>(length));
  }
  const int axis = x.rank() - 2;
  return {converted(sliced(parts, axis, 0, call.shape()[axis]).dense(), x.dtype())};
}

Facts Determinant::infer(Inference& in) const {
  Fact fact = square_matrices(in);
  fact.shape.resize(fact.shape.size() - 2);
  return {fact};
}

std::vector<Datum> Determinant::evaluate(const Evaluation& call) const {
  const Tensor matrices = doubles_of(call.tensor(0));
  const int64_t n = call.tensor(0).shape().back();
  const Tensor out = call.allocate();
  WorkMeter meter;
  for_each_polled(0, out.count(), [&](int64_t i) {
    set_real(out, i, determinant_of(matrices.data<double>() + i * n * n, n, meter));
  });
  return {out};
}

Facts MatrixInverse::infer(Inference& in) const { return {square_matrices(in)}; }

std::vector<Datum> MatrixInverse::evaluate(const Evaluation& call) const {
  const Tensor& x = call.tensor(0);
  const Tensor matrices = doubles_of(x);
  const Tensor inverses = Tensor::zeros(DType::F64, x.shape());
  const int64_t n = x.shape().back();
  WorkMeter meter;
  for (int64_t first = 0; first < x.count(); first += n * n) {
    meter.add();
    invert(matrices.data<double>() + first, inverses.data<double>() + first, n, meter);
  }
  return {converted(inverses, x.dtype())};
}

Facts RunningLogSumExp::infer(Inference& in) const { return {floats_of_rank_from(in, 1)}; }

std::vector<Datum> RunningLogSumExp::evaluate(const Evaluation& call) const {
  const Tensor& x = call.tensor(0);
  const Tensor totals = doubles_of(x);
  auto* values = totals.data<double>();
  for_each_polled(0, x.count(), [&](int64_t i) {
    if (i % x.shape().back() != 0) values[i] = log_add_exp(values[i - 1], values[i]);
  });
  return {converted(totals, x.dtype())};
}

Facts CheapestPath::infer(Inference& in) const {
  expect_tensors(in, 1);
  expect_dtype(in[0], DType::F32, "the costs");
  if (rank_of(in[0]) != 2) fail("expected a matrix of costs, found {}", to_string(in[0]));
  return {tensor_fact(DType::I64, {2, in.fresh({.low = 0})})};
}

std::vector<Datum> CheapestPath::evaluate(const Evaluation& call) const {
  enum Move : uint8_t { kDown = 1, kRight = 2 };
  const Tensor costs = call.dense(0);
  if (costs.count() == 0) return {Tensor(DType::I64, {2, 0})};
  const int64_t rows = costs.shape()[0];
  const int64_t columns = costs.shape()[1];
  const Tensor moves(DType::U8, costs.shape());
  constexpr float kOutside = std::numeric_limits<float>::infinity();
  std::vector<float> above(columns, kOutside);
  WorkMeter meter;
  for (int64_t row = 0; row < rows; ++row) {
    meter.add(columns);
    const float* cost = costs.data<float>() + row * columns;
    uint8_t* move = moves.data<uint8_t>() + row * columns;
    float corner = row == 0 ? 0 : kOutside;
    float left = kOutside;
    for (int64_t column = 0; column < columns; ++column) {
      const float up = above[column];
      // Only the last comparison waits for the cell before.
      const float other = corner < up ? corner : up;
      const bool comes_down = (corner < up || up < corner) && other < left;
      move[column] = !comes_down ? kRight : corner < up ? kDown | kRight : kDown;
      above[column] = left = cost[column] + (comes_down ? other : left);
      corner = up;
    }
  }
  std::vector<int64_t> cells;
  for (int64_t row = rows - 1, column = columns - 1; row >= 0 && column >= 0;) {
    const uint8_t move = moves.data<uint8_t>()[cells.emplace_back(row * columns + column)];
    row -= move & kDown;
    column -= move / kRight;
  }
  const int64_t length = std::ssize(cells);
  const Tensor path(DType::I64, {2, length});
  for (int64_t i = 0; i < length; ++i) {
    path.data<int64_t>()[i] = cells[length - 1 - i] / columns;
    path.data<int64_t>()[length + i] = cells[length - 1 - i] % columns;
  }
  return {path};
}

const Storable kStorable{CheapestPath(), Fourier(false, false), Determinant(), MatrixInverse(),
                         RunningLogSumExp()};

}  // namespace unbent::ops
