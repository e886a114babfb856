#include "kernels/cpu/move/gather.h"

#include "kernels/cpu/move/indices.h"

namespace unbent::kernels {
namespace {

/// An element that is found through an index costs about as much as this many bytes that are streamed.
constexpr int64_t kLookupBytes = 16;

/// Takes its arguments by value, so that its stores cannot seem to change them.
template <class T, class OffsetOf>
void read_elements(const std::byte* data, int64_t begin, int64_t end, OffsetOf offset_of, std::byte* out) {
#pragma GCC unroll 4
  for (int64_t i = begin; i < end; ++i) {
    std::memcpy(out + (i - begin) * sizeof(T), data + offset_of(i) * int64_t{sizeof(T)}, sizeof(T));
  }
}

template <class T>
void read_columns(const std::byte* data, int64_t stride, Extents offsets, int64_t begin, int64_t end,
                  std::byte* out) {
  out += begin * offsets.size() * sizeof(T);
  for (int64_t row = begin; row < end; ++row) {
    for (const int64_t offset : offsets) {
      std::memcpy(out, data + (row * stride + offset) * int64_t{sizeof(T)}, sizeof(T));
      out += sizeof(T);
    }
  }
}

/// Copies the slices of `data` that span its axes from `first_axis` on, to dense memory.
class SliceReader {
 public:
  SliceReader(const Strided& data, int first_axis)
      : data_(data.as()),
        element_size_(data.element_size()),
        plan_(element_size_, data.shape.subspan(first_axis), data.strides.subspan(first_axis),
              DenseStrides(data.shape.subspan(first_axis))) {}

  int64_t bytes() const { return plan_.bytes(); }
  int64_t grain() const { return grain_for(bytes() + kLookupBytes); }

  /// Writes the slices at offset_of(begin) to offset_of(end - 1), one after another.
  template <class OffsetOf>
  void read(int64_t begin, int64_t end, OffsetOf offset_of, std::byte* out, ThreadPool& pool) const {
    if (bytes() == element_size_) {
      with_element_size(element_size_,
                        [&]<class T>(T) { read_elements<T>(data_, begin, end, offset_of, out); });
      return;
    }
    for (int64_t i = begin; i < end; ++i, out += bytes()) {
      const int64_t offset = offset_of(i);
      if (bytes() == 0) continue;
      if (plan_.is_contiguous() && bytes() < kTaskBytes) {
        std::memcpy(out, data_ + offset * element_size_, bytes());
      } else {
        plan_.run(data_ + offset * element_size_, out, pool);
      }
    }
  }

 private:
  const std::byte* data_;
  int64_t element_size_;
  CopyPlan plan_;
};

Nest<1> leading_axes(const Strided& data, int count) {
  Nest<1> nest;
  for (int axis = 0; axis < count; ++axis) nest.push(data.shape[axis], {data.strides[axis]});
  return nest;
}

}  // namespace

void gather(const Strided& data, const Strided& indices, int axis, void* out, ThreadPool& pool) {
  const int64_t count = indices.count();
  if (count == 0) return;
  const Indices index(indices);
  // One element of a vector, as a walk along pointers takes at each step.
  if (count == 1 && data.rank() == 1) {
    return with_element_size(data.element_size(), [&]<class T>(T) {
      const int64_t offset = checked_index(index[0], data.shape[0]) * data.strides[0];
      read_columns<T>(data.as(), 0, {&offset, 1}, 0, 1, static_cast<std::byte*>(out));
    });
  }
  const SliceReader slices(data, axis + 1);
  const Nest<1> outer = leading_axes(data, axis);
  // Each index is used once, so nothing is gained by listing their offsets.
  if (outer.count() == 1) {
    const auto offset_of = [&index, size = data.shape[axis], stride = data.strides[axis]](int64_t i) {
      return checked_index(index[i], size) * stride;
    };
    return pool.for_ranges(count, slices.grain(), [&](int64_t begin, int64_t end) {
      slices.read(begin, end, offset_of, static_cast<std::byte*>(out) + begin * slices.bytes(), pool);
    });
  }
  const Scratch offsets(count * sizeof(int64_t));
  auto* offset = offsets.as<int64_t>();
  pool.for_ranges(count, kTaskBytes / kLookupBytes, [&](int64_t begin, int64_t end) {
    const int64_t size = data.shape[axis];
    const int64_t stride = data.strides[axis];
    for (int64_t i = begin; i < end; ++i) offset[i] = checked_index(index[i], size) * stride;
  });
  if (data.count() == 0) return;
  // A few columns of a matrix: any work for each row would outweigh its elements.
  constexpr int64_t kFewColumns = 16;
  if (data.rank() == 2 && axis == 1 && count <= kFewColumns) {
    return pool.for_ranges(data.shape[0], slices.grain() / count + 1, [&](int64_t begin, int64_t end) {
      with_element_size(data.element_size(), [&]<class T>(T) {
        read_columns<T>(data.as(), data.strides[0], {offset, offset + count}, begin, end,
                        static_cast<std::byte*>(out));
      });
    });
  }
  pool.for_ranges(outer.count() * count, slices.grain(), [&](int64_t begin, int64_t end) {
    std::byte* to = static_cast<std::byte*>(out) + begin * slices.bytes();
    outer.visit_runs(begin, end, count, [&](auto base, int64_t first, int64_t run) {
      slices.read(first, first + run, [base, offset](int64_t i) { return base[0] + offset[i]; }, to, pool);
      to += run * slices.bytes();
    });
  });
}

void gather_nd(const Strided& data, const Strided& indices, int batch_rank, void* out, ThreadPool& pool) {
  const auto depth = static_cast<int>(indices.shape.back());
  const Extents sizes = data.shape.subspan(batch_rank, depth);
  const Extents strides = data.strides.subspan(batch_rank, depth);
  const int64_t count = count_of(indices.shape.subspan(batch_rank, indices.rank() - 1 - batch_rank));
  const Indices index(indices);
  const SliceReader slices(data, batch_rank + depth);
  if (depth == 0 && slices.bytes() == 0) return;
  const Nest<1> batches = leading_axes(data, batch_rank);
  pool.for_ranges(batches.count() * count, slices.grain(), [&](int64_t begin, int64_t end) {
    int64_t next = begin;
    batches.visit_runs(begin, end, count, [&](auto base, int64_t /*first*/, int64_t run) {
      const auto offset_of = [=, &index](int64_t i) { return base[0] + index.offset(i, sizes, strides); };
      slices.read(next, next + run, offset_of, static_cast<std::byte*>(out) + next * slices.bytes(), pool);
      next += run;
    });
  });
}

void gather_elements(const Strided& data, const Strided& indices, int axis, void* out, ThreadPool& pool) {
  const int64_t size = data.shape[axis];
  const int64_t stride = data.strides[axis];
  const int64_t element_size = data.element_size();
  Nest<2> rows;
  for (int i = 0; i < indices.rank(); ++i)
    rows.push(indices.shape[i], {i == axis ? 0 : data.strides[i], indices.strides[i]});
  const int64_t count = rows.count();
  const auto inner = rows.pop();
  const int64_t step = inner.strides[0];
  const int64_t index_step = inner.strides[1];
  pool.for_ranges(count, kTaskBytes / kLookupBytes, [&](int64_t begin, int64_t end) {
    std::byte* to = static_cast<std::byte*>(out) + begin * element_size;
    rows.visit_runs(begin, end, inner.size, [&](auto base, int64_t first, int64_t run) {
      const int64_t* index = indices.as<int64_t>() + base[1];
      const auto offset_of = [=](int64_t i) {
        return base[0] + i * step + checked_index(index[i * index_step], size) * stride;
      };
      // An index that is broadcast names a whole row.
      if (index_step == 0 && step == 1) {
        std::memcpy(to, data.as() + offset_of(first) * element_size, run * element_size);
      } else if (index_step == 1 && step == 0 && stride == 1) {
        const auto along_row = [=](int64_t i) { return checked_index(index[i], size); };
        with_element_size(element_size, [&]<class T>(T) {
          read_elements<T>(data.as() + base[0] * element_size, first, first + run, along_row, to);
        });
      } else {
        with_element_size(element_size, [&]<class T>(T) {
          read_elements<T>(data.as(), first, first + run, offset_of, to);
        });
      }
      to += run * element_size;
    });
  });
}

void gather_rows(const Strided& data, std::span<const int64_t> rows, const void* fill, void* out,
                 ThreadPool& pool) {
  const int64_t width = data.shape[1];
  const int64_t size = data.element_size();
  const TileCopy copy_row(size, {0, data.strides[1]}, {0, 1});
  const TileCopy fill_row(size, {0, 0}, {0, 1});
  pool.for_ranges(std::ssize(rows), grain_for(width * size + kLookupBytes), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      std::byte* to = static_cast<std::byte*>(out) + i * width * size;
      if (rows[i] < -1 || rows[i] >= data.shape[0]) fail_index(rows[i], data.shape[0]);
      if (rows[i] == -1) {
        fill_row(static_cast<const std::byte*>(fill), to, 1, width);
      } else {
        copy_row(data.as() + rows[i] * data.strides[0] * size, to, 1, width);
      }
    }
  });
}

}  // namespace unbent::kernels
