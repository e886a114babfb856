#pragma once

#include <complex>
#include <vector>

#include "base/thread_pool.h"

namespace unbent::kernels {

/// Dense float32 signals and their spectra.
struct FourierCall {
  /// [count, length, parts]
  const float* signals;
  /// 1 if they are real, else 2.
  int64_t parts;
  int64_t count;
  /// The inverse transform divides by the length.
  bool inverse;
  /// [count, bins, 2]
  float* spectra;
  /// The first so many are kept.
  int64_t bins;
};

/// Discrete Fourier transforms of one length, several signals to a vector. A length with a large prime factor
/// becomes a convolution of a longer one (Bluestein's algorithm).
class FourierPlan {
 public:
  using Complex = std::complex<float>;

  explicit FourierPlan(int64_t length);

  int64_t length() const { return length_; }
  void run(const FourierCall& call, ThreadPool& pool) const;

  /// Their product is the size of the transforms that are really made, and each is a pass over the signal.
  std::vector<int64_t> radices;
  /// All the roots of unity of that size.
  std::vector<Complex> roots;
  /// Of Bluestein's algorithm, if it is used: what multiplies the signal, and the spectrum of its filter.
  std::vector<Complex> chirp;
  std::vector<Complex> filter;

 private:
  int64_t length_;
};

}  // namespace unbent::kernels
