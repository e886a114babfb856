#pragma once

// Stands in for src/kernels/cuda/hardware.cuh, by the definitions in NVIDIA's PTX manual.

#include "kernels/cuda/arguments.h"
#include "machine.h"

#define UNBENT_KERNEL(name, threads, resident, ...)                                                  \
  static void name##_body(const __VA_ARGS__& arguments);                                             \
  extern "C" const emulator::Kernel name{threads, sizeof(__VA_ARGS__), [](const void* arguments) {   \
                                           name##_body(*static_cast<const __VA_ARGS__*>(arguments)); \
                                         }};                                                         \
  static void name##_body(const __VA_ARGS__& arguments)

#define UNBENT_INLINE inline

// clang-format off
#define UNARY(name) float name##f(float); double name(double);
#define BINARY(name) float name##f(float, float); double name(double, double);
extern "C" {
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(rint) UNARY(sqrt) UNARY(exp) UNARY(log) UNARY(log1p) UNARY(erf)
UNARY(erfc) UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(sinh) UNARY(cosh)
UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh) BINARY(fmod) BINARY(pow) BINARY(fmax)
float fmaf(float, float, float);

/// Set when the module is loaded.
emulator::Machine* machine;
}
// clang-format on

namespace unbent::cuda {

template <class To, class From>
To bit_cast(From from) {
  return __builtin_bit_cast(To, from);
}

inline int thread_index() { return machine->thread; }
inline i64 block_index() { return machine->block; }
inline void* shared_bytes() { return machine->shared; }

inline bool barrier_or(bool truth) { return machine->meet_block(truth); }
inline void barrier() { barrier_or(false); }

inline void warp_barrier() { machine->meet_warp({__LINE__}); }

inline float shuffle_xor(float value, int lanes) {
  const emulator::Offer* offers = machine->meet_warp({__LINE__ + 1000 * lanes, {bit_cast<u32>(value)}});
  return bit_cast<float>(offers[thread_index() % kWarp ^ lanes].words[0]);
}

inline u32 ballot(bool truth) {
  const emulator::Offer* offers = machine->meet_warp({__LINE__, {truth}});
  u32 bits = 0;
  for (int lane = 0; lane < kWarp; ++lane) bits |= offers[lane].words[0] << lane;
  return bits;
}

inline float from_half(u16 bits) {
  const int exponent = bits >> 10 & 31;
  const float magnitude = exponent == 31  ? bit_cast<float>(0x7f800000U | (bits & 0x3ffU) << 13)
                          : exponent == 0 ? static_cast<float>(bits & 0x3ff) * 0x1p-24F
                                          : bit_cast<float>(((bits & 0x7fffU) << 13) + (112U << 23));
  return bits >> 15 != 0 ? -magnitude : magnitude;
}

inline u16 to_half(float value) { return bit_cast<u16>(static_cast<_Float16>(value)); }

inline u32 to_halves(float low, float high) { return to_half(low) | static_cast<u32>(to_half(high)) << 16; }

inline void load_matrices(u32 (&to)[4], const void* row, bool transposed = false) {
  if (reinterpret_cast<u64>(row) % 16 != 0) __builtin_trap();
  const emulator::Offer* offers = machine->meet_warp({__LINE__ + 1000 * transposed, {}, row});
  const int lane = thread_index() % kWarp;
  for (int matrix = 0; matrix < 4; ++matrix) {
    const auto at = [&](int column) -> u32 {
      const auto row_of = [&](int index) {
        return static_cast<const u16*>(offers[8 * matrix + index].address);
      };
      return transposed ? row_of(column)[lane / 4] : row_of(lane / 4)[column];
    };
    to[matrix] = at(lane % 4 * 2) | at(lane % 4 * 2 + 1) << 16;
  }
}

inline void load_matrices_transposed(u32 (&to)[4], const void* row) { load_matrices(to, row, true); }

[[gnu::noinline]] inline void multiply_matrices(float (&sums)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  const emulator::Offer* offers = machine->meet_warp({__LINE__, {a[0], a[1], a[2], a[3], b0, b1}});
  const auto at = [&](int group, int word, int k) {
    return from_half(offers[4 * group + k % 8 / 2].words[word] >> k % 2 * 16);
  };
  const int lane = thread_index() % kWarp;
  for (int k = 0; k < 16; ++k) {
    const float left[] = {at(lane / 4, k / 8 * 2, k), at(lane / 4, k / 8 * 2 + 1, k)};
    const float right[] = {at(lane % 4 * 2, 4 + k / 8, k), at(lane % 4 * 2 + 1, 4 + k / 8, k)};
    for (int i = 0; i < 4; ++i) sums[i] += left[i / 2] * right[i % 2];
  }
}

template <bool kIsSigned>
[[gnu::noinline]] void multiply_bytes(i32 (&sums)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  const emulator::Offer* offers = machine->meet_warp({__LINE__, {a[0], a[1], a[2], a[3], b0, b1}});
  const auto at = [&](int group, int word, int k, bool is_signed) -> u32 {
    const u8 byte = offers[4 * group + k % 16 / 4].words[word] >> k % 4 * 8;
    return is_signed ? static_cast<i8>(byte) : byte;
  };
  const int lane = thread_index() % kWarp;
  for (int k = 0; k < 32; ++k) {
    for (int i = 0; i < 4; ++i)
      sums[i] +=
          at(lane / 4, k / 16 * 2 + i / 2, k, kIsSigned) * at(lane % 4 * 2 + i % 2, 4 + k / 16, k, true);
  }
}

inline void start_copy(void* to, const void* from, int bytes) {
  if ((reinterpret_cast<u64>(to) | reinterpret_cast<u64>(from)) % 16 != 0 || bytes < 0 || bytes > 16)
    __builtin_trap();
  machine->start_copy(to, from, bytes);
}

inline void group_copies() { machine->start_copy(nullptr, nullptr, 0); }

template <int kPending>
void await_copies() {
  machine->await_copies(kPending);
}

inline float fast_exp(float x) { return expf(x); }
inline float fast_reciprocal(float x) { return 1 / x; }
inline float reciprocal_root(float x) { return 1 / sqrtf(x); }

inline int count_bits(u32 bits) { return __builtin_popcount(bits); }

inline void atomic_max(i64* place, i64 value) { *place = *place > value ? *place : value; }

}  // namespace unbent::cuda
