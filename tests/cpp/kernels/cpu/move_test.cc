#include "kernels/cpu/move/copy.h"
#include "kernels/cpu/move/gather.h"
#include "kernels/cpu/move/mask.h"
#include "kernels/cpu/move/mosaic.h"
#include "kernels/cpu/move/resample.h"
#include "kernels/cpu/move/scatter.h"
#include "kernels/cpu/strided_support.h"

namespace unbent::kernels::strided_test {
namespace {

Shape joined(std::initializer_list<Extents> parts) {
  Shape shape;
  for (const Extents part : parts) shape.insert(shape.end(), part.begin(), part.end());
  return shape;
}

int64_t position(const Tensor& indices, Extents index, int64_t size) {
  return (static_cast<int64_t>(at(indices, index)) + size) % size;
}

/// Tuples of `depth` indices into the axes of `shape` from `first` on.
Tensor tuples(Arrays& random, const Shape& lead, const Shape& shape, int first, int depth) {
  const int64_t size = depth == 0 ? 1 : *std::min_element(&shape[first], &shape[first] + depth);
  return random.values(DType::I64, joined({lead, Shape{depth}}), -size, size - 1);
}

Shape tuple_at(const Tensor& indices, Extents lead, Extents sizes) {
  Shape tuple;
  for (int64_t i = 0; i < indices.shape().back(); ++i) {
    tuple.push_back(position(indices, joined({lead, Shape{i}}), sizes[i]));
  }
  return tuple;
}

TEST(Copy, MovesAnyLayoutToAnyOther) {
  for (int seed = 0; seed < 200; ++seed) {
    Arrays random(seed);
    const Shape shape = seed < 4 ? Shape{2, 131, 150} : random.shape(random.between(0, 5));
    const Tensor from = random.values(random.any_size(), shape);
    const Tensor to = random.strided(from.dtype(), shape);
    copy(borrow(from), borrow(to), pool());
    ASSERT_TRUE(holds(to, [&](const Shape& i) { return at(from, i); }));
  }
}

TEST(Pad, SurroundsItsInput) {
  for (int seed = 0; seed < 100; ++seed) {
    Arrays random(seed);
    const Tensor from = random.values(
        random.any_size(), seed < 8 ? Shape{3, 150 + seed, 230} : random.shape(random.between(0, 3), 200));
    const Tensor value = random.values(from.dtype(), {}, 101, 120);
    Shape before;
    Shape shape = from.shape();
    for (int64_t& size : shape) size += before.emplace_back(random.between(0, 2)) + random.between(0, 2);
    const Tensor to(from.dtype(), shape);
    PadPlan plan;
    plan.prepare(borrow(from), before, borrow(to));
    plan.run(from.data(), value.data(), borrow(to), pool());
    ASSERT_TRUE(holds(to, [&](Shape i) {
      for (size_t axis = 0; axis < i.size(); ++axis) {
        i[axis] -= before[axis];
        if (i[axis] < 0 || i[axis] >= from.shape()[axis]) return real_at(value, 0);
      }
      return at(from, i);
    }));
  }
}

TEST(Gather, TakesSlicesAlongAnAxis) {
  for (int seed = 0; seed < 100; ++seed) {
    Arrays random(seed);
    const Shape shape = random.shape(random.between(1, 4), seed < 5 ? 5000 : 300, false);
    const Tensor data = random.values(random.any_size(), shape);
    const int axis = random.between(0, data.rank() - 1);
    const Tensor indices =
        random.values(DType::I64, random.shape(random.between(0, 2), 9), -shape[axis], shape[axis] - 1);
    const Tensor out(data.dtype(),
                     joined({Extents(shape).first(axis), indices.shape(), Extents(shape).subspan(axis + 1)}));
    gather(borrow(data), borrow(indices), axis, out.data(), pool());
    ASSERT_TRUE(holds(out, [&](Extents i) {
      const Shape place{position(indices, i.subspan(axis, indices.rank()), shape[axis])};
      return at(data, joined({i.first(axis), place, i.subspan(axis + indices.rank())}));
    }));
  }
}

TEST(Gather, SharesManyIndicesBetweenThreads) {
  Arrays random(0);
  const Tensor data = random.floats({77});
  const Tensor indices = random.values(DType::I64, {20011}, -77, 76);
  const Tensor out(DType::F32, indices.shape());
  gather(borrow(data), borrow(indices), 0, out.data(), pool());
  EXPECT_TRUE(holds(out, [&](Extents i) { return at(data, Shape{position(indices, i, 77)}); }));
}

TEST(Gather, NamesAnIndexThatIsOutOfRange) {
  const Tensor index = Tensor::of<int64_t>({1}, {-4});
  float out[2];
  for (const int64_t width : {0, 1, 2}) {
    try {
      gather(borrow(Tensor::zeros(DType::F32, {3, width})), borrow(index), 0, out, pool());
      ADD_FAILURE() << "no error at width " << width;
    } catch (const Error& error) {
      EXPECT_STREQ(error.what(), "index -4 is out of range for an axis of size 3");
    }
  }
}

TEST(Gather, FillsRowsThatHaveNoSource) {
  Arrays random(0);
  const Tensor data = random.floats({5, 19});
  const std::vector<int64_t> rows{4, -1, 0, 0, -1};
  const Tensor out(DType::F32, {5, 19});
  const float fill = 7;
  gather_rows(borrow(data), rows, &fill, out.data(), pool());
  EXPECT_TRUE(
      holds(out, [&](const Shape& i) { return rows[i[0]] < 0 ? 7 : at(data, Shape{rows[i[0]], i[1]}); }));
}

TEST(GatherND, TakesSlicesOfEachBatch) {
  for (int seed = 0; seed < 100; ++seed) {
    Arrays random(seed);
    const Shape shape = random.shape(random.between(1, 4), 200, false);
    const Tensor data = random.values(random.any_size(), shape);
    const int batch = random.between(0, data.rank() - 1);
    const int depth = random.between(1, data.rank() - batch);
    const Shape lead = joined({Extents(shape).first(batch), random.shape(random.between(0, 2), 6)});
    const Tensor indices = tuples(random, lead, shape, batch, depth);
    const Tensor out(data.dtype(), joined({lead, Extents(shape).subspan(batch + depth)}));
    gather_nd(borrow(data), borrow(indices), batch, out.data(), pool());
    ASSERT_TRUE(holds(out, [&](Extents i) {
      const Shape tuple = tuple_at(indices, i.first(lead.size()), Extents(shape).subspan(batch));
      return at(data, joined({i.first(batch), tuple, i.subspan(lead.size())}));
    }));
  }
}

void apply_update(Combine combine, const Tensor& data, Extents index, double update) {
  const double old = at(data, index);
  set_real(data, offset_of(data, index),
           combine == Combine::Sum   ? old + update
           : combine == Combine::Max ? std::max(old, update)
                                     : update);
}

TEST(Elements, AreGatheredAndScatteredInOrder) {
  for (int seed = 0; seed < 100; ++seed) {
    Arrays random(seed);
    const Shape shape = random.shape(random.between(1, 3), 300, false);
    const Tensor data = random.values(random.pick({DType::F32, DType::I64}), shape);
    const int axis = random.between(0, data.rank() - 1);
    Shape counts = shape;
    for (int64_t& size : counts) size = random.between(1, size);
    counts[axis] = random.between(0, 5);
    const Tensor indices = random.values(DType::I64, counts, -shape[axis], shape[axis] - 1);
    const auto target = [&](Shape i) {
      i[axis] = position(indices, i, shape[axis]);
      return i;
    };
    const Tensor taken(data.dtype(), counts);
    gather_elements(borrow(data), borrow(indices), axis, taken.data(), pool());
    ASSERT_TRUE(holds(taken, [&](const Shape& i) { return at(data, target(i)); }));

    const Combine combine = random.pick({Combine::Replace, Combine::Sum, Combine::Max});
    const Tensor updates = random.values(data.dtype(), counts);
    const Tensor found = data.clone();
    const Tensor expected = data.clone();
    scatter_elements(borrow(found), borrow(indices), borrow(updates), axis, combine, pool());
    for_each_index(counts,
                   [&](Extents i) { apply_update(combine, expected, target(joined({i})), at(updates, i)); });
    ASSERT_TRUE(holds(found, [&](const Shape& i) { return at(expected, i); }));
  }
}

TEST(ScatterND, AppliesSlicesInOrder) {
  for (int seed = 0; seed < 100; ++seed) {
    Arrays random(seed);
    const Shape shape = random.shape(random.between(1, 3), 200, false);
    const Tensor found = random.strided(random.pick({DType::F32, DType::I32}), shape);
    const Tensor expected = found.clone();
    const int depth = random.between(0, found.rank());
    const Shape lead = random.shape(random.between(0, 2), 8);
    const Tensor indices = tuples(random, lead, shape, 0, depth);
    const Tensor updates = random.values(found.dtype(), joined({lead, Extents(shape).subspan(depth)}));
    const Combine combine = random.pick({Combine::Replace, Combine::Sum, Combine::Max});
    scatter_nd(borrow(found), borrow(indices), borrow(updates), combine, pool());
    for_each_index(updates.shape(), [&](Extents i) {
      const Shape tuple = tuple_at(indices, i.first(lead.size()), shape);
      apply_update(combine, expected, joined({tuple, i.subspan(lead.size())}), at(updates, i));
    });
    ASSERT_TRUE(holds(found, [&](const Shape& i) { return at(expected, i); }));
  }
}

TEST(Masks, ListSelectAndScatterInOrder) {
  for (int seed = 0; seed < 100; ++seed) {
    Arrays random(seed);
    const Shape shape = seed < 3 ? Shape{300, 90} : random.shape(random.between(0, 4), 600);
    const Tensor data = random.values(random.any_size(), shape);
    Shape lead = shape;
    std::fill(lead.begin() + random.between(0, data.rank()), lead.end(), 1);
    const Tensor flags = random.values(DType::Bool, lead, 0, 1);
    Shape strides = flags.strides();
    for (size_t axis = 0; axis < lead.size(); ++axis) strides[axis] *= lead[axis] == 1 ? 0 : 1;
    const Strided mask{flags.data(), DType::Bool, shape, strides};
    std::vector<Shape> marked;
    for_each_index(shape, [&](Extents i) {
      if (at(flags, i) != 0) marked.push_back(joined({i}));
    });

    const int64_t count = count_true(mask);
    ASSERT_EQ(count, std::ssize(marked));
    const Tensor places(DType::I64, {data.rank(), count});
    non_zero(mask, count, places.data<int64_t>());
    ASSERT_TRUE(holds(places, [&](const Shape& i) { return static_cast<double>(marked[i[1]][i[0]]); }));

    const Tensor selected(data.dtype(), {count});
    masked_select(borrow(data), mask, selected.data(), pool());
    ASSERT_TRUE(holds(selected, [&](const Shape& i) { return at(data, marked[i[0]]); }));

    const Tensor source = random.values(data.dtype(), {count}).clone();
    const Tensor merged(data.dtype(), shape);
    masked_scatter(borrow(data), mask, source.data(), merged.data(), pool());
    int64_t next = 0;
    ASSERT_TRUE(holds(
        merged, [&](const Shape& i) { return at(flags, i) != 0 ? real_at(source, next++) : at(data, i); }));
  }
}

TEST(Resample, BlendsTapsAlongAnyAxis) {
  for (int seed = 0; seed < 100; ++seed) {
    Arrays random(seed);
    Shape shape = random.shape(random.between(1, 3), 300, false);
    const Tensor x = random.floats(shape);
    const int axis = random.between(0, x.rank() - 1);
    const Shape table{random.between(0, 7), random.between(1, 4)};
    const Tensor indices = random.values(DType::I64, table, 0, shape[axis] - 1);
    const Tensor weights = random.floats(table);
    shape[axis] = table[0];
    const Tensor out(DType::F32, shape);
    resample(borrow(x), borrow(indices), borrow(weights), axis, out.data<float>(), pool());
    const auto blend = [&](Shape i) {
      double sum = 0;
      for (Shape tap{i[axis], 0}; tap[1] < table[1]; ++tap[1]) {
        i[axis] = static_cast<int64_t>(at(indices, tap));
        sum += at(weights, tap) * at(x, i);
      }
      return sum;
    };
    ASSERT_TRUE(holds(out, blend, 2e-6));
  }
}

}  // namespace
}  // namespace unbent::kernels::strided_test
