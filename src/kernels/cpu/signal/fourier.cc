#include "kernels/cpu/signal/fourier.h"

#include <bit>
#include <numbers>

#include "base/cancellation.h"
#include "base/memory.h"
#include "base/shape.h"
#include "kernels/cpu/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/signal/fourier.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {
namespace {

using Complex = FourierPlan::Complex;

constexpr int kLargestRadix = 31;

struct Complexes {
  Floats real;
  Floats imaginary;
};

HWY_INLINE Complexes operator+(Complexes a, Complexes b) {
  return {a.real + b.real, a.imaginary + b.imaginary};
}
HWY_INLINE Complexes operator-(Complexes a, Complexes b) {
  return {a.real - b.real, a.imaginary - b.imaginary};
}
HWY_INLINE Complexes operator*(Complexes a, Complex b) {
  return {hn::MulSub(a.real, splat(b.real()), a.imaginary * splat(b.imag())),
          hn::MulAdd(a.real, splat(b.imag()), a.imaginary * splat(b.real()))};
}
HWY_INLINE Complexes times_i(Complexes a) { return {hn::Neg(a.imaginary), a.real}; }
HWY_INLINE Complexes plus_scaled(Complexes sum, Complexes a, float factor) {
  return {hn::MulAdd(a.real, splat(factor), sum.real), hn::MulAdd(a.imaginary, splat(factor), sum.imaginary)};
}

/// Signals side by side, as [size, signals] for each part.
struct Planes {
  template <class Part>
  HWY_INLINE Complexes load(int64_t at, Part part) const {
    return {part.load(real + at), part.load(imaginary + at)};
  }
  template <class Part>
  HWY_INLINE void store(Complexes value, int64_t at, Part part) const {
    part.store(value.real, real + at);
    part.store(value.imaginary, imaginary + at);
  }
  /// A transform of these is the inverse one of the others.
  Planes swapped() const { return {imaginary, real}; }

  float* real;
  float* imaginary;
};

/// A transform of `radix` points, which is 2, 4 or odd. `turn` has that radix's roots of unity.
template <class Load, class Store>
HWY_INLINE void butterfly(int64_t radix, const Complex* turn, Load load, Store store) {
  const Complexes first = load(0);
  if (radix == 2) {
    store(0, first + load(1));
    store(1, first - load(1));
  } else if (radix == 4) {
    const Complexes even[] = {first + load(2), first - load(2)};
    const Complexes odd[] = {load(1) + load(3), times_i(load(1) - load(3))};
    store(0, even[0] + odd[0]);
    store(1, even[1] - odd[1]);
    store(2, even[0] - odd[0]);
    store(3, even[1] + odd[1]);
  } else {
    // Mirror images share their cosines, and their sines but for the sign.
    Complexes sums[kLargestRadix / 2 + 1];
    Complexes differences[kLargestRadix / 2 + 1];
    Complexes total = first;
    for (int64_t j = 1; 2 * j < radix; ++j) {
      sums[j] = load(j) + load(radix - j);
      differences[j] = load(j) - load(radix - j);
      total = total + sums[j];
    }
    store(0, total);
    for (int64_t k = 1; 2 * k < radix; ++k) {
      Complexes even = first;
      Complexes odd{splat(0), splat(0)};
      for (int64_t j = 1, power = k; 2 * j < radix; ++j, power += power + k < radix ? k : k - radix) {
        even = plus_scaled(even, sums[j], turn[power].real());
        odd = plus_scaled(odd, differences[j], turn[power].imag());
      }
      store(k, even + times_i(odd));
      store(radix - k, even - times_i(odd));
    }
  }
}

/// One pass of Stockham's algorithm, which needs no reordering. `done` is the product of the earlier radices.
template <int kRadix>
HWY_NOINLINE HWY_FLATTEN void pass(const FourierPlan& plan, int64_t any_radix, int64_t done, int64_t signals,
                                   Planes from, Planes to) {
  const int64_t radix = kRadix > 0 ? kRadix : any_radix;
  const int64_t size = std::ssize(plan.roots);
  const int64_t groups = size / done / radix;
  const int64_t run = done * signals;
  Complex turn[kLargestRadix];
  for (int64_t k = 0; k < radix; ++k) turn[k] = plan.roots[k * (size / radix)];
  WorkMeter meter;
  for (int64_t group = 0; group < groups; ++group) {
    meter.add(run);
    for_vectors(run, [&](int64_t i, auto part) HWY_ATTR {
      butterfly(
          radix, turn, [&](int64_t j) HWY_ATTR { return from.load((group + j * groups) * run + i, part); },
          [&](int64_t k, Complexes value) HWY_ATTR {
            to.store(k == 0 || group == 0 ? value : value * plan.roots[group * k * done],
                     (group * radix + k) * run + i, part);
          });
    });
  }
}

/// Leaves the result in `data`, which may have changed places with `spare`.
void transform(const FourierPlan& plan, int64_t signals, Planes& data, Planes& spare) {
  int64_t done = 1;
  for (const int64_t radix : plan.radices) {
    (radix == 4   ? pass<4>
     : radix == 5 ? pass<5>
     : radix == 3 ? pass<3>
     : radix == 2 ? pass<2>
                  : pass<0>)(plan, radix, done, signals, data, spare);
    std::swap(data, spare);
    done *= radix;
  }
}

void multiply(Planes data, int64_t signals, std::span<const Complex> factors) {
  for_each_polled(0, std::ssize(factors), [&](int64_t k) HWY_ATTR {
    const PartVector part{signals};
    data.store(data.load(k * signals, part) * factors[k], k * signals, part);
  });
}

void transform_by_convolution(const FourierPlan& plan, int64_t signals, Planes& data, Planes& spare) {
  multiply(data, signals, plan.chirp);
  for (float* part : {data.real, data.imaginary})
    std::fill(part + plan.length() * signals, part + std::ssize(plan.roots) * signals, 0.0F);
  transform(plan, signals, data, spare);
  multiply(data, signals, plan.filter);
  data = data.swapped();
  transform(plan, signals, data, spare);
  data = data.swapped();
  multiply(data, signals, plan.chirp);
}

}  // namespace

int64_t signals_to_a_vector() { return kFloatLanes; }

/// `count` signals from `first` on, in `lanes` lanes: one, or a vector's.
void transform_signals(const FourierPlan& plan, const FourierCall& call, int64_t first, int64_t count,
                       int64_t lanes) {
  const int64_t length = plan.length();
  // An odd number of lines keeps the planes out of one another's cache sets.
  const int64_t plane = (ceil_div(std::ssize(plan.roots) * lanes, 16) | 1) * 16;
  const Scratch memory(4 * plane * sizeof(float));
  Planes data{memory.as<float>(), memory.as<float>() + plane};
  Planes spare{data.real + 2 * plane, data.real + 3 * plane};

  const float* signals = call.signals + first * length * call.parts;
  const int64_t paired = call.parts - 1;
  const auto place = [&](int64_t column, int64_t shift) {
    return ((column & shift) != 0 ? data.imaginary : data.real) + (column >> shift) * lanes;
  };
  if (call.parts == 1) std::fill_n(data.imaginary, length * lanes, 0.0F);
  if (lanes == 1) {
    for (int64_t i = 0; i < length * call.parts; ++i) *place(i, paired) = signals[i];
  } else {
    load_columns({signals, length * call.parts}, count, length * call.parts,
                 [&](int64_t i, Floats x) HWY_ATTR { store_floats(x, place(i, paired)); });
  }

  if (call.inverse) data = data.swapped();
  (plan.chirp.empty() ? transform : transform_by_convolution)(plan, lanes, data, spare);
  if (call.inverse) data = data.swapped();

  // Of a real signal, the first bin and the middle one are real, exactly.
  if (call.parts == 1) std::fill_n(data.imaginary, lanes, 0.0F);
  if (call.parts == 1 && length % 2 == 0) std::fill_n(data.imaginary + length / 2 * lanes, lanes, 0.0F);

  const auto scale = static_cast<float>(call.inverse ? 1 / static_cast<double>(length) : 1);
  float* spectra = call.spectra + first * call.bins * 2;
  if (lanes == 1) {
    for (int64_t i = 0; i < 2 * call.bins; ++i) spectra[i] = *place(i, 1) * scale;
  } else {
    store_columns(spectra, 2 * call.bins, count, 2 * call.bins,
                  [&](int64_t i) HWY_ATTR { return load_floats(place(i, 1)) * splat(scale); });
  }
}

/// Empty if a prime factor is too large. 1 has a radix of 1.
std::vector<int64_t> radices_of(int64_t size) {
  std::vector<int64_t> radices;
  if (size == 1) return {1};
  for (; size % 4 == 0; size /= 4) radices.push_back(4);
  for (int64_t radix = 2; radix <= kLargestRadix; ++radix) {
    for (; size % radix == 0; size /= radix) radices.push_back(radix);
  }
  return size == 1 ? radices : std::vector<int64_t>();
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {
namespace {

/// `count` powers, each of which `exponent` gives, of the first root of this order.
template <class Exponent>
std::vector<FourierPlan::Complex> roots_of_unity(int64_t order, int64_t count, Exponent exponent) {
  std::vector<FourierPlan::Complex> roots(count);
  for_each_polled(0, count, [&](int64_t k) {
    roots[k] = std::polar(
        1.0, -2 * std::numbers::pi * static_cast<double>(exponent(k)) / static_cast<double>(order));
  });
  return roots;
}

}  // namespace

FourierPlan::FourierPlan(int64_t length) : radices(UNBENT_DISPATCH(radices_of)(length)), length_(length) {
  if (!radices.empty()) {
    roots = roots_of_unity(length, length, std::identity());
    return;
  }
  const auto size = static_cast<int64_t>(std::bit_ceil<uint64_t>(2 * length));
  FourierPlan longer(size);
  chirp = roots_of_unity(2 * length, length, [=](int64_t k) { return k * k % (2 * length); });
  std::vector<Complex> taps(size);
  for (int64_t k = 0; k < length; ++k)
    taps[k] = taps[(size - k) % size] = std::conj(chirp[k]) / static_cast<float>(size);
  filter.resize(size);
  longer.run(
      {reinterpret_cast<float*>(taps.data()), 2, 1, false, reinterpret_cast<float*>(filter.data()), size},
      ThreadPool::serial());
  radices = std::move(longer.radices);
  roots = std::move(longer.roots);
}

void FourierPlan::run(const FourierCall& call, ThreadPool& pool) const {
  // Long signals fill vectors by themselves after the first passes, and many would not stay in cache.
  constexpr int64_t kLongSignal = 8192;
  constexpr int64_t kPointsPerTask = 8192;
  const int64_t size = std::ssize(roots);
  const int64_t lanes = call.count >= 4 && size <= kLongSignal ? UNBENT_DISPATCH(signals_to_a_vector)() : 1;
  pool.for_ranges(
      ceil_div(call.count, lanes), ceil_div(kPointsPerTask, size * lanes), [&](int64_t begin, int64_t end) {
        for (int64_t first = begin * lanes; first < end * lanes; first += lanes)
          UNBENT_DISPATCH(transform_signals)(*this, call, first, std::min(lanes, call.count - first), lanes);
      });
}

}  // namespace unbent::kernels
#endif
