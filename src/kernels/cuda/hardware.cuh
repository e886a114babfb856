#pragma once

// All that kernels ask of the GPU beyond C++ and its mathematical functions. The tests' emulator has
// its own version of this one file.

#include "kernels/cuda/arguments.h"

/// Starts a kernel's definition: see BlockShape. Its one parameter is called `arguments`.
#define UNBENT_KERNEL(name, threads, resident, ...)               \
  extern "C" __global__ void __launch_bounds__(threads, resident) \
      name(const __grid_constant__ __VA_ARGS__ arguments)

#define UNBENT_INLINE __forceinline__

namespace unbent::cuda {

constexpr u32 kWholeWarp = 0xffffffff;

UNBENT_INLINE int thread_index() { return threadIdx.x; }
UNBENT_INLINE i64 block_index() { return blockIdx.x; }

/// Aligned to 16 bytes.
UNBENT_INLINE void* shared_bytes() {
  extern __shared__ float4 bytes[];
  return bytes;
}

// Every thread of the block takes part.
UNBENT_INLINE void barrier() { __syncthreads(); }
UNBENT_INLINE bool barrier_or(bool truth) { return __syncthreads_or(truth) != 0; }

// Every thread of the warp takes part.
UNBENT_INLINE void warp_barrier() { __syncwarp(); }
UNBENT_INLINE float shuffle_xor(float value, int lanes) { return __shfl_xor_sync(kWholeWarp, value, lanes); }
UNBENT_INLINE u32 ballot(bool truth) { return __ballot_sync(kWholeWarp, truth); }

/// Loads four 8x8 matrices of 16-bit elements from shared memory. Lane i points at row i % 8 of matrix
/// i / 8, and gets from each matrix the elements 2 * (i % 4) and the next of row i / 4.
UNBENT_INLINE void load_matrices(u32 (&to)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(static_cast<u32>(__cvta_generic_to_shared(row)))
               : "memory");
}

UNBENT_INLINE void load_matrices_transposed(u32 (&to)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(static_cast<u32>(__cvta_generic_to_shared(row)))
               : "memory");
}

/// Adds the product of float16 matrices, 16x16 by 16x8, to float32 sums. With g = lane / 4 and
/// c = 2 * (lane % 4), a lane holds pairs that start at
///   a: [g, c], [g + 8, c], [g, c + 8], [g + 8, c + 8];  b: [c, g], [c + 8, g];  sums: [g, c], [g + 8, c].
UNBENT_INLINE void multiply_matrices(float (&sums)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

/// The same for bytes, 16x32 by 32x8, with sums that wrap. A word holds four elements where it held two, and
/// those of b are signed.
template <bool kIsSigned>
UNBENT_INLINE void multiply_bytes(i32 (&sums)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#define UNBENT_MULTIPLY(type)                                                            \
  asm volatile("mma.sync.aligned.m16n8k32.row.col.s32." type                             \
               ".s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])              \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (kIsSigned) {
    UNBENT_MULTIPLY("s8");
  } else {
    UNBENT_MULTIPLY("u8");
  }
#undef UNBENT_MULTIPLY
}

/// Starts to fill 16 bytes of shared memory with up to 16 from global memory, and then zeros. Both places are
/// aligned to 16.
UNBENT_INLINE void start_copy(void* to, const void* from, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(static_cast<u32>(__cvta_generic_to_shared(to))), "l"(__cvta_generic_to_global(from)),
                 "r"(bytes)
               : "memory");
}

/// The copies that this thread has started since the last call become a group, even if there are none.
UNBENT_INLINE void group_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits for all of this thread's groups but the latest kPending.
template <int kPending>
UNBENT_INLINE void await_copies() {
  asm volatile("cp.async.wait_group %0;" : : "n"(kPending) : "memory");
}

UNBENT_INLINE float from_half(u16 bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

/// Rounds to the nearest, and halves to even.
UNBENT_INLINE u16 to_half(float value) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

UNBENT_INLINE u32 to_halves(float low, float high) {
  u32 bits;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
}

/// For x <= 0: within 1e-6 of the true value.
UNBENT_INLINE float fast_exp(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x * 1.44269504F));
  return power;
}

/// For x >= 1: within 1e-6 of the true value.
UNBENT_INLINE float fast_reciprocal(float x) {
  float reciprocal;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(reciprocal) : "f"(x));
  return reciprocal;
}

/// Within two units in the last place.
UNBENT_INLINE float reciprocal_root(float x) { return rsqrtf(x); }

UNBENT_INLINE int count_bits(u32 bits) { return __popc(bits); }

UNBENT_INLINE void atomic_max(i64* place, i64 value) {
  atomicMax(reinterpret_cast<long long*>(place), static_cast<long long>(value));
}

template <class To, class From>
UNBENT_INLINE To bit_cast(From from) {
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

}  // namespace unbent::cuda
