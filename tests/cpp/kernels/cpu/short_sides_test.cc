// The kernels for operands with a side too short to fill a vector.

#include "kernels/cpu/attention/rotary.h"
#include "kernels/cpu/product/batched.h"
#include "kernels/cpu/reduce/byte_sums.h"
#include "kernels/cpu/strided_support.h"
#include "kernels/cpu/target.h"

namespace unbent::kernels::strided_test {
namespace {

TEST(Product, TakesAnyShortSide) {
  for (int seed = 0; seed < 150; ++seed) {
    Arrays random(seed);
    const DType dtype = random.pick({DType::F32, DType::F32, DType::F32, DType::F64, DType::I32, DType::I64});
    Shape sides{random.between(1, 9), random.between(1, 40), random.between(1, 200)};
    std::rotate(sides.begin(), sides.begin() + seed % 3, sides.end());
    if (random.one_in(2)) std::swap(sides[1], sides[2]);
    const int64_t depth = sides[1];
    const int64_t batch = random.between(1, 3);
    const Tensor a = random.values(dtype, {batch, sides[0], depth}, -9, 9);
    const Tensor b = random.values(dtype, {batch, depth, sides[2]}, -9, 9);
    const Tensor out(dtype, {batch, sides[0], sides[2]});
    multiply_batches({a.data(), a.strides(), dtype}, {b.data(), b.strides(), dtype}, out.shape(), depth,
                     out.data(), pool());
    ASSERT_TRUE(holds(out, [&](const Shape& i) {
      double sum = 0;
      for (int64_t k = 0; k < depth; ++k) sum += at(a, Shape{i[0], i[1], k}) * at(b, Shape{i[0], k, i[2]});
      return sum;
    }));
  }
}

TEST(ByteSums, AreExact) {
  for (int seed = 0; seed < 40; ++seed) {
    Arrays random(seed);
    const Shape shape{2, random.between(1, 600), random.pick({1, 1, 7, 64, 70})};
    const Tensor x = (seed % 2 == 0 ? random.values(DType::U8, shape, 250, 255)
                                    : random.values(DType::I8, shape, -128, 127))
                         .dense();
    const Tensor out(random.pick({DType::F32, DType::I64}), {2, 1, shape[2]});
    sum_bytes({x.data(), x.dtype(), shape, DenseStrides(shape)}, out.dtype(), out.data(), shape[2]);
    ASSERT_TRUE(holds(out, [&](Shape i) {
      double sum = 0;
      for (; i[1] < shape[1]; ++i[1]) sum += at(x, i);
      return sum;
    }));
  }
}

TEST(Rotation, TurnsPairsByTheAnglesOfTheirPositions) {
  for (int seed = 0; seed < 100; ++seed) {
    Arrays random(seed);
    const auto any_float = [&] {
      return active_target().vectors != Vectors::Baseline && random.one_in(2) ? DType::F16 : DType::F32;
    };
    const int64_t pairs = random.between(1, 40);
    const Tensor x = random.values(any_float(), {3, 5, 2 * pairs + random.between(0, 3)}, -9, 9);
    const Tensor cosines = random.values(any_float(), {7, pairs}, -9, 9);
    const Tensor sines = random.values(cosines.dtype(), {7, pairs}, -9, 9);
    const Tensor positions = random.values(DType::I64, {random.pick({1, 3}), 5, 1}, 0, 6);
    const bool interleaved = random.one_in(2);
    const Tensor out(x.dtype(), x.shape());
    rotate({interleaved, borrow(x), borrow(cosines), borrow(sines), borrow(positions), out.data()}, pool());
    ASSERT_TRUE(holds(out, [&](const Shape& i) {
      if (i[2] >= 2 * pairs) return at(x, i);
      const bool is_second = interleaved ? i[2] % 2 == 1 : i[2] >= pairs;
      const Shape angle{static_cast<int64_t>(at(positions, i)), interleaved ? i[2] / 2 : i[2] % pairs};
      const Shape partner{i[0], i[1], i[2] + (interleaved ? 1 : pairs) * (is_second ? -1 : 1)};
      return at(x, i) * at(cosines, angle) + at(x, partner) * at(sines, angle) * (is_second ? 1 : -1);
    }));
  }
}

}  // namespace
}  // namespace unbent::kernels::strided_test
