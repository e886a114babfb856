#include "ops/packed_rows.h"

#include "ops/support.h"

namespace unbent::ops {
namespace {

class PackedRowsTest : public OpsTest {
 protected:
  Expr given(const Tensor& tensor) { return {b, input(tensor)}; }

  Expr wavy(const Shape& shape, double phase) {
    Reals elements(unbent::count_of(shape));
    for (size_t i = 0; i < elements.size(); ++i) elements[i] = std::sin(phase * static_cast<double>(i + 1));
    return given(reals(shape, elements));
  }

  const RowSpace space{2, 3};
  const Expr numbers = given(integers({4, 1}, {0, 2, 4, 5}));
  const Expr places = given(integers({2, 3}, {0, -1, 1, -1, 2, 3}));
};

TEST_F(PackedRowsTest, RowsComeInTheOrderOfTheirSequences) {
  // [length, batch * 2]
  const RowLayout layout{Counter{1, 2}, Counter{0}};
  const Expr x = given(counting({3, 4}));
  const Expr packed = space.pack(x, layout, numbers);
  EXPECT_EQ(packed->shape(), (Dims{4, 2}));
  EXPECT_EQ(reals_of(packed), (Reals{0, 1, 8, 9, 6, 7, 10, 11}));
  EXPECT_EQ(reals_of(space.unpack(packed, layout, x->shape(), places)),
            (Reals{0, 1, 0, 0, 0, 0, 6, 7, 8, 9, 10, 11}));
}

TEST_F(PackedRowsTest, AReshapeMayNotCutThroughThePositions) {
  const RowLayout layout{Counter{0}, Counter{1}};
  EXPECT_EQ(space.reshaped(layout, {2, 3, 4}, {6, 2, 2}), (RowLayout{Counter{0, 3}, Counter{0}}));
  EXPECT_FALSE(space.reshaped(layout, {2, 3, 4}, {2, 2, 6}).has_value());
}

TEST_F(PackedRowsTest, AttentionKeepsTheSequencesApart) {
  const RowLayout layout = attention_layout(4, 0);
  const Values whole{wavy({2, 2, 3, 5}, 1), wavy({2, 2, 3, 5}, 2), wavy({2, 2, 3, 4}, 3),
                     given(reals({1, 1, 1, 1}, {0.5})), given(reals({2, 1, 1, 3}, {0, -1e9, 1, -1e9, 2, 0}))};
  for (const bool packs_queries : {false, true}) {
    PackedAttention op;
    op.whole.replaces = {false};
    op.whole.inner_axes = 1;
    op.batch_axis = 0;
    op.packs_queries = packs_queries;
    Values inputs = whole;
    for (int i = packs_queries ? 0 : 1; i < 3; ++i) inputs[i] = space.pack({b, whole[i]}, layout, numbers);
    inputs.push_back(places);
    Expr expected(b, b.add(op.whole, whole));
    if (packs_queries) expected = space.pack(expected, {Counter{0}, Counter{1}}, numbers);
    expect_near(reals_of(b.add(op, inputs)), reals_of(expected), 1e-6);
  }
}

}  // namespace
}  // namespace unbent::ops
