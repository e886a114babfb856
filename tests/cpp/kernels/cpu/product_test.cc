#include "kernels/cpu/product/product.h"

#include "base/narrow_float.h"
#include "kernels/cpu/dense_support.h"
#include "kernels/cpu/map/program.h"
#include "kernels/cpu/product/batched.h"
#include "kernels/cpu/product_case.h"

namespace unbent::kernels::dense_test {
namespace {

void append_product(StridedMatrix a, StridedMatrix b, Sizes sizes, std::vector<double>& sums) {
  for (int64_t i = 0; i < sizes.rows; ++i) {
    for (int64_t j = 0; j < sizes.columns; ++j) {
      double sum = 0;
      for (int64_t k = 0; k < sizes.depth; ++k) {
        sum += double{a.data[i * a.row_stride + k * a.column_stride]} *
               b.data[k * b.row_stride + j * b.column_stride];
      }
      sums.push_back(sum);
    }
  }
}

/// Row-major, transposed, or with every other column left out; `values` holds twice the elements.
StridedMatrix any_layout(Dice& dice, const std::vector<float>& values, int64_t rows, int64_t columns) {
  const StridedMatrix layouts[] = {
      {values.data(), columns, 1}, {values.data(), 1, rows}, {values.data(), 2 * columns, 2}};
  return layouts[dice.between(0, 2)];
}

void check_product(int seed, Sizes sizes, ThreadPool& pool) {
  Dice dice(seed);
  const auto [rows, depth, columns] = sizes;
  const std::vector<float> a = dice.floats(2 * rows * depth + 1);
  const std::vector<float> b = dice.floats(2 * depth * columns);
  const std::vector<float> scales = dice.floats(columns);
  const StridedMatrix right = any_layout(dice, b, depth, columns);
  const bool scaled = dice.one_in(3);
  const Float32Weights packed(right, depth, columns, pool, scaled ? scales.data() : nullptr);

  CheckedOutput out(dice, rows, columns, dice.between(0, 5));
  const StridedMatrix left = any_layout(dice, a, rows, depth);
  multiply(LeftOperand::of(left, rows), packed, out.epilogue, pool, static_cast<Tiling>(seed % 5));

  std::vector<double> sums;
  append_product(left, right, sizes, sums);
  for (size_t i = 0; scaled && i < sums.size(); ++i) sums[i] *= scales[i % columns];
  EXPECT_TRUE(out.matches(sums, 1e-7 * static_cast<double>(depth + 10))) << "seed " << seed;
}

TEST(Product, MatchesPlainLoopsOnSmallAndEmptySizes) {
  Dice dice(1);
  for (int seed = 1; seed <= 400; ++seed) {
    check_product(seed, {dice.between(0, 20), dice.between(0, 21), dice.between(0, 70)},
                  ThreadPool::serial());
  }
}

TEST(Product, MatchesPlainLoopsWhenCutIntoBlocks) {
  ThreadPool pool(3);
  int seed = 0;
  for (const Sizes sizes :
       {Sizes{1, 515, 530}, {3, 2100, 67}, {49, 130, 200}, {601, 37, 41}, {13, 2103, 275}, {200, 1100, 9}}) {
    for (int round = 0; round < 3; ++round)
      check_product(++seed, sizes, round == 0 ? ThreadPool::serial() : pool);
  }
}

TEST(Product, MatchesPlainLoopsWhenDeepOrCutIntoLayers) {
  ThreadPool pool(5);
  int seed = 0;
  for (const Sizes sizes : {Sizes{1, 30000, 3}, {5, 9000, 20}, {8, 8200, 40}}) {
    for (int round = 0; round < 3; ++round)
      check_product(seed += 5, sizes, round == 0 ? ThreadPool::serial() : pool);
  }
}

TEST(Product, GivesEqualRowsEqualBitsOnAnyPool) {
  Dice dice(7);
  for (const int threads : {1, 3, 16}) {
    ThreadPool pool(threads);
    for (const auto [rows, depth, columns] : {Sizes{7, 5000, 16}, {13, 700, 40}, {100, 90, 70}}) {
      const std::vector<float> row = dice.floats(depth);
      const std::vector<float> b = dice.floats(depth * columns);
      std::vector<float> out(rows * columns);
      multiply(LeftOperand::of(Rows{row.data(), 0}, rows),
               Float32Weights({b.data(), columns}, depth, columns, pool),
               {.out = OutputRows{out.data(), columns}}, pool);
      EXPECT_TRUE(std::equal(out.begin() + columns, out.end(), out.begin())) << threads << " " << rows;
    }
  }
}

TEST(Product, ConvertsToItsOutputType) {
  ThreadPool pool(2);
  for (int seed = 1; seed <= 40; ++seed) {
    Dice dice(seed);
    const DType dtype = seed % 2 == 0 ? DType::F16 : DType::I8;
    const MapStep cast =
        MapProgram::compile({{Fn::Input}, {Fn::Cast, dtype}}, std::array{DType::F32})->steps.at(0);
    const Tile* int16 = scaled_tile(Left::Int16);
    const Tile& tile = seed % 4 < 2 || int16 == nullptr ? float_tile() : *int16;
    const Sizes sizes{dice.between(1, 30), dice.between(30, 90), dice.between(1, 70)};
    ProductCase product(dice, tile, sizes, pool);
    // A row that int16 refuses.
    product.floats[0] = 1e6F;
    const std::vector<float> residual = dice.floats(sizes.rows * sizes.columns);
    std::vector<float> floats(residual.size());
    Epilogue epilogue{.residual = {residual.data(), sizes.columns},
                      .out = OutputRows{floats.data(), sizes.columns}};
    multiply(product.left, *product.weights, epilogue, pool);

    const int64_t stride = sizes.columns + 1;
    const auto size = static_cast<int64_t>(size_of(dtype));
    std::vector<uint8_t> found(sizes.rows * stride * size, 77);
    std::vector<uint8_t> expected = found;
    epilogue.out = {found.data(), stride, cast};
    multiply(product.left, *product.weights, epilogue, pool);
    for (int64_t i = 0; i < std::ssize(floats); ++i) {
      const auto bits = static_cast<uint16_t>(dtype == DType::F16
                                                  ? encode_float(dtype, floats[i], false)
                                                  : static_cast<int>(std::clamp(floats[i], -128.0F, 127.0F)));
      std::memcpy(&expected[(i / sizes.columns * stride + i % sizes.columns) * size], &bits, size);
    }
    ASSERT_EQ(found, expected) << "seed " << seed;
  }
}

TEST(Product, KeepsNaNThroughAClampAndOutOfOtherRows) {
  const std::vector<float> a = {NAN, 1, 2, INFINITY};
  const std::vector<float> b(19, -1);
  std::vector<float> out(4 * 19);
  const Float32Weights packed({b.data(), 19, 1}, 1, 19, ThreadPool::serial());
  multiply(LeftOperand::of(Rows{a.data(), 1}, 4), packed,
           {.activation = Activation::relu(), .out = OutputRows{out.data(), 19}}, ThreadPool::serial());
  for (size_t i = 0; i < out.size(); ++i) EXPECT_TRUE(i < 19 ? std::isnan(out[i]) : out[i] == 0) << i;
}

TEST(BatchedProduct, MatchesPlainLoopsOnTransposedAndBroadcastOperands) {
  ThreadPool pool(2);
  for (int seed = 1; seed <= 120; ++seed) {
    Dice dice(seed);
    const int64_t largest = seed % 30 == 0 ? 130 : 20;
    Sizes sizes{dice.between(1, largest), dice.between(0, largest), dice.between(1, largest)};
    if (seed % 4 == 1) (seed % 8 == 1 ? sizes.rows : sizes.columns) = 1;
    if (seed % 32 == 1) sizes.columns += 600;
    const Shape shape{dice.between(0, 3), dice.between(1, 3), sizes.rows, sizes.columns};
    const auto operand = [&](int64_t rows, int64_t columns, std::vector<float>& values) {
      const int64_t step = 2 * rows * columns;
      values = dice.floats(9 * step);
      const StridedMatrix layout = any_layout(dice, values, rows, columns);
      return Shape{dice.between(0, 1) * 3 * step, dice.between(0, 1) * step, layout.row_stride,
                   layout.column_stride};
    };
    std::vector<float> a;
    std::vector<float> b;
    const Shape a_strides = operand(sizes.rows, sizes.depth, a);
    const Shape b_strides = operand(sizes.depth, sizes.columns, b);
    CheckedOutput out(dice, shape[0] * shape[1] * sizes.rows, sizes.columns, 0);
    out.epilogue = {};
    multiply_batches({a.data(), a_strides}, {b.data(), b_strides}, shape, sizes.depth, out.rows().data, pool);

    std::vector<double> sums;
    for_each_index(Extents(shape).first(2), [&](Extents index) {
      const auto matrix = [&](const std::vector<float>& values, const Shape& strides) {
        return StridedMatrix{values.data() + index[0] * strides[0] + index[1] * strides[1], strides[2],
                             strides[3]};
      };
      append_product(matrix(a, a_strides), matrix(b, b_strides), sizes, sums);
    });
    EXPECT_TRUE(out.matches(sums, 2e-5)) << "seed " << seed;
  }
}

}  // namespace
}  // namespace unbent::kernels::dense_test
