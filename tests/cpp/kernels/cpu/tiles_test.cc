#include "kernels/cpu/dense_support.h"
#include "kernels/cpu/product/batched.h"
#include "kernels/cpu/product_case.h"

namespace unbent::kernels::dense_test {
namespace {

void check_in_product(const Tile& tile, Dice& dice, ThreadPool& pool) {
  const int64_t unit = ProductCase::depth_unit(tile);
  const int64_t most_rows = is_for_few_rows(tile) && !dice.one_in(4) ? 3 : dice.one_in(10) ? 110 : 13;
  const int64_t depth =
      unit > 1 ? unit * dice.between(1, 5) : dice.between(tile.right == Right::Scaled ? 8 : 1, 90);
  const Sizes sizes{dice.between(0, most_rows), depth, dice.between(1, 140)};
  const ProductCase product(dice, tile, sizes, pool);
  CheckedOutput out(dice, sizes.rows, sizes.columns, 3);
  const bool is_plain = dice.one_in(2);
  if (is_plain) out.epilogue = {.out = out.rows()};
  multiply(product.left, *product.weights, out.epilogue, pool);
  // An epilogue rounds even exact sums.
  ASSERT_TRUE(out.matches(product.sums(), std::max(product.tolerance, is_plain ? 0 : 5e-7)));
}

void check_alone(const Tile& tile, Dice& dice) {
  const auto [rows, depth, columns] = Sizes{dice.between(1, 20), dice.between(0, 21), tile.columns};
  const std::vector<float> values = dice.floats(rows * depth + 1);
  const StridedMatrix a =
      dice.one_in(2) ? StridedMatrix{values.data(), depth, 1} : StridedMatrix{values.data(), 1, rows};
  const std::vector<float> b = dice.floats(depth * columns);
  const std::vector<float> kept = dice.floats(columns);
  CheckedOutput out(dice, rows, columns, 3);
  out.epilogue = {};
  Strip strip{.a = as_bytes(Rows{a.data, a.row_stride}),
              .a_step = a.column_stride * kWordBytes,
              .panel = reinterpret_cast<const std::byte*>(b.data()),
              .depth = depth,
              .kept = dice.one_in(2) ? kept.data() : nullptr,
              .to = out.rows()};
  std::vector<double> sums(rows * columns);
  for (int64_t i = 0; i < rows * columns; ++i) {
    if (strip.kept != nullptr) sums[i] = double{strip.to.row(i / columns)[i % columns]} * kept[i % columns];
    for (int64_t k = 0; k < depth; ++k)
      sums[i] += double{*a.at(i / columns, k)} * b[k * columns + i % columns];
  }
  tile.multiply(Heights(rows, tile.rows), strip);
  ASSERT_TRUE(out.matches(sums, 3e-6));
}

/// Of whole numbers, so that every order of summing gives the same.
template <class T>
void check_wide(Dice& dice, ThreadPool& pool) {
  const auto [rows, depth, columns] = Sizes{dice.between(1, 40), dice.between(0, 50), dice.between(1, 70)};
  const auto numbers = [&](int64_t count) {
    std::vector<T> values(count);
    for (T& value : values) value = static_cast<T>(dice.between(-1000, 1000) * (sizeof(T) == 8 ? 4099 : 1));
    return values;
  };
  const std::vector<T> a = numbers(rows * depth);
  const std::vector<T> b = numbers(depth * columns);
  const Shape a_strides = dice.one_in(2) ? Shape{depth, 1} : Shape{1, rows};
  const Shape b_strides = dice.one_in(2) ? Shape{columns, 1} : Shape{1, depth};
  std::vector<T> out(rows * columns, 7);
  multiply_batches({a.data(), a_strides, dtype_of<T>()}, {b.data(), b_strides, dtype_of<T>()},
                   Shape{rows, columns}, depth, out.data(), pool);
  std::vector<T> sums(out.size());
  for (int64_t i = 0; i < rows * columns; ++i) {
    for (int64_t k = 0; k < depth; ++k)
      sums[i] +=
          a[i / columns * a_strides[0] + k * a_strides[1]] * b[k * b_strides[0] + i % columns * b_strides[1]];
  }
  ASSERT_EQ(out, sums);
}

void check(const Tile& tile, Dice& dice, ThreadPool& pool) {
  if (tile.left == Left::Doubles) return check_wide<double>(dice, pool);
  if (tile.left == Left::Int32s) return check_wide<int32_t>(dice, pool);
  if (tile.left == Left::Int64s) return check_wide<int64_t>(dice, pool);
  tile.left == Left::StridedFloats ? check_alone(tile, dice) : check_in_product(tile, dice, pool);
}

TEST(Tiles, EachMatchesPlainLoops) {
  ThreadPool pool(3);
  ASSERT_GE(usable_tiles().size(), 9);
  for (const Tile& tile : usable_tiles()) {
    std::cout << tile.name << ", " << tile.rows << " x " << tile.columns << '\n';
    for (int seed = 1; seed <= 60; ++seed) {
      Dice dice(seed);
      ASSERT_NO_FATAL_FAILURE(check(tile, dice, pool)) << tile.name << ", seed " << seed;
    }
  }
}

TEST(Tiles, EveryFormatReadsPatches) {
  const Geometry geometry{
      .x = {.input = 20, .output = 10, .size = 4, .stride = 2, .pad_before = 1, .pad_after = 1}};
  constexpr int64_t kChannels = 16;
  const Sizes sizes{10, 4 * kChannels, 21};
  for (const Tile& tile : usable_tiles()) {
    if (tile.left == Left::StridedFloats || tile.right == Right::Wide) continue;
    Dice dice(3);
    const ProductCase product(dice, tile, sizes, ThreadPool::serial());
    LeftOperand image = product.left;
    const int64_t pixel = image.bytes.stride = kChannels * image.element_size;
    // With the padding in place, each patch is a stretch of the image.
    std::vector<std::byte> padded(22 * pixel, static_cast<std::byte>(image.quantised.zero));
    std::copy_n(image.bytes.data, 20 * pixel, &padded[pixel]);
    LeftOperand stretches = image;
    stretches.bytes = {padded.data(), 2 * pixel};

    const auto times_weights = [&](const LeftOperand& a) {
      std::vector<float> out(sizes.rows * sizes.columns);
      multiply(a, *product.weights, {.out = OutputRows{out.data(), sizes.columns}}, ThreadPool::serial());
      return out;
    };
    EXPECT_EQ(times_weights(image.patches(geometry, 0)), times_weights(stretches)) << tile.name;
  }
}

}  // namespace
}  // namespace unbent::kernels::dense_test
