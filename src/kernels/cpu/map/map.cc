#include "kernels/cpu/map/map.h"

#include "kernels/cpu/nest.h"

namespace unbent::kernels {

/// The columns and buffers of one thread, on its stack.
class MapPlan::Workspace {
 public:
  explicit Workspace(const MapPlan& plan) : program_(*plan.program_), operands_(plan.operands_) {
    Column* column = columns_ + program_.first_literal;
    for (const auto& literal : program_.literals) *column++ = {literal.data(), Column::kUniform};
  }

  /// `at(i)` is where the tile starts in operand i. An input that the last call read at the same place
  /// is not read again if `same_size`: so it is with a row that is broadcast.
  template <class At>
  void run(At at, Tile tile, bool same_size) {
    const int64_t count = tile.rows * tile.columns;
    const size_t inputs = operands_.size() - 1;
    for (size_t i = 0; i < inputs; ++i) {
      const WalkedArray& input = operands_[i];
      const std::byte* from = at(i);
      if (input.access == Access::Direct) {
        columns_[i] = {from, Column::kVarying};
      } else if (!same_size || sources_[i] != from) {
        sources_[i] = from;
        stage(input, from, tile, i);
      }
    }
    const WalkedArray& output = operands_[inputs];
    std::byte* to = at(inputs);
    compute(output.access == Access::Direct ? to : buffer(inputs), count);
    if (output.access != Access::Direct) output.copy.unpack(buffer(inputs), to, tile.rows, tile.columns);
  }

 private:
  std::byte* buffer(size_t column) { return buffers_ + column * program_.buffer_bytes; }

  void stage(const WalkedArray& input, const std::byte* from, Tile tile, size_t column) {
    std::byte* to = buffer(column);
    columns_[column] = {to, input.access == Access::Uniform ? Column::kUniform : Column::kVarying};
    if (input.access == Access::Staged) return input.copy.pack(from, to, tile.rows, tile.columns);
    with_element_size(input.element_size, [=]<class T>(T value) {
      std::memcpy(&value, from, sizeof value);
      std::fill_n(reinterpret_cast<T*>(to), kUniformCopies, value);
    });
  }

  void compute(void* out, int64_t count) {
    const MapStep* last = &program_.steps.back();
    for (const MapStep* step = program_.steps.data(); step != last; ++step) {
      const int64_t mask =
          columns_[step->args[0]].mask | columns_[step->args[1]].mask | columns_[step->args[2]].mask;
      step->loop(*step, columns_, buffer(step->result),
                 mask == Column::kUniform ? std::min(count, kUniformCopies) : count);
      columns_[step->result] = {buffer(step->result), mask};
    }
    last->loop(*last, columns_, out, count);
  }

  const MapProgram& program_;
  std::span<const WalkedArray> operands_;
  Column columns_[MapProgram::kMostColumns];
  const std::byte* sources_[MapProgram::kMostColumns];
  alignas(64) std::byte buffers_[MapProgram::kWorkspaceBytes];
};

void MapPlan::prepare(const MapProgram& program, std::span<const Strided> arrays) {
  program_ = &program;
  operands_.resize(arrays.size());
  tiles_ = 0;
  if (arrays.back().count() == 0) return;
  merge_axes(arrays);
  choose_tile(choose_row_loop());
  const bool whole_rows = tile_.columns == sizes_[0];
  for (size_t i = 0; i < operands_.size(); ++i) {
    WalkedArray& operand = operands_[i];
    const bool is_output = i + 1 == operands_.size();
    const TileCopy::Strides strides{operand.strides[1], operand.strides[0]};
    operand.element_size = program.element_sizes[i];
    if (sizes_[0] == 1 ||
        (strides.column == 1 && (tile_.rows == 1 || (whole_rows && strides.row == sizes_[0])))) {
      operand.access = Access::Direct;
    } else if (!is_output && strides.column == 0 && (tile_.rows == 1 || strides.row == 0)) {
      operand.access = Access::Uniform;
    } else {
      operand.access = Access::Staged;
      const TileCopy::Strides packed{tile_.columns, 1};
      operand.copy = {operand.element_size, is_output ? packed : strides, is_output ? strides : packed};
    }
  }
}

void MapPlan::merge_axes(std::span<const Strided> arrays) {
  const Strided& out = arrays.back();
  int order[kMaxRank];
  int count = 0;
  for (int axis = out.rank(); axis-- > 0;) {
    if (out.shape[axis] == 1) continue;
    int place = count++;
    for (; place > 0 && out.strides[order[place - 1]] > out.strides[axis]; --place)
      order[place] = order[place - 1];
    order[place] = axis;
  }
  rank_ = 0;
  for (const int axis : std::span(order, count)) {
    bool merges = rank_ > 0;
    for (size_t i = 0; i < arrays.size(); ++i) {
      int64_t* strides = operands_[i].strides;
      strides[rank_] = arrays[i].shape[axis] == 1 ? 0 : arrays[i].strides[axis];
      merges = merges && strides[rank_] == strides[rank_ - 1] * sizes_[rank_ - 1];
    }
    if (merges) {
      sizes_[rank_ - 1] *= out.shape[axis];
    } else {
      sizes_[rank_++] = out.shape[axis];
    }
  }
  for (; rank_ < 2; ++rank_) {
    sizes_[rank_] = 1;
    for (WalkedArray& operand : operands_) operand.strides[rank_] = 0;
  }
}

bool MapPlan::choose_row_loop() {
  constexpr int64_t kSmallestTile = 128;
  int best = 1;
  if (sizes_[0] * sizes_[1] < kSmallestTile)
    best = static_cast<int>(std::max_element(sizes_ + 1, sizes_ + rank_) - sizes_);
  bool transposes = false;
  for (const WalkedArray& operand : operands_) {
    for (int loop = 1; !transposes && std::abs(operand.strides[0]) > 1 && loop < rank_; ++loop) {
      transposes = operand.strides[loop] == 1 && sizes_[0] * sizes_[loop] >= kSmallestTile;
      if (transposes) best = loop;
    }
  }
  std::swap(sizes_[1], sizes_[best]);
  for (WalkedArray& operand : operands_) std::swap(operand.strides[1], operand.strides[best]);
  return transposes;
}

void MapPlan::choose_tile(bool transposes) {
  constexpr int64_t kTransposedRows = 16;
  // One step on whole arrays and scalars needs no buffer.
  const auto is_in_order = [](const WalkedArray& operand) {
    return operand.strides[0] == 0 || operand.strides[0] == 1;
  };
  const bool needs_buffers = program_->steps.size() > 1 || sizes_[1] > 1 ||
                             operands_.back().strides[0] != 1 || !std::ranges::all_of(operands_, is_in_order);
  const int64_t block =
      needs_buffers ? program_->block : std::max(program_->block, kTaskBytes / program_->cost / 64 * 64);
  // A row of this length is worth a block of its own, which saves staging it.
  const int64_t long_row = std::max<int64_t>(block / 4, 256);
  if (rank_ == 2 && sizes_[0] * sizes_[1] <= block) {
    tile_ = {sizes_[1], sizes_[0]};
    tiles_ = grain_ = 1;
    return;
  }
  tile_.columns = std::min(sizes_[0], transposes ? block / std::min(sizes_[1], kTransposedRows) : block);
  tile_.rows = !transposes && sizes_[0] >= long_row ? 1 : std::min(sizes_[1], block / tile_.columns);
  tiles_ = ceil_div(sizes_[0], tile_.columns) * ceil_div(sizes_[1], tile_.rows) *
           count_of({sizes_ + 2, sizes_ + rank_});
  grain_ = grain_for(tile_.rows * tile_.columns * program_->cost);
}

void MapPlan::run_tiles(void* const* data, int64_t begin, int64_t end) const {
  Workspace workspace(*this);
  if (tiles_ == 1)
    return workspace.run([data](size_t i) { return static_cast<std::byte*>(data[i]); }, tile_, false);

  const auto step_of = [this](int loop) { return loop == 0 ? tile_.columns : loop == 1 ? tile_.rows : 1; };
  int64_t index[kMaxRank + 2];
  int64_t rest = begin;
  for (int loop = 0; loop < rank_; ++loop) {
    const int64_t steps = ceil_div(sizes_[loop], step_of(loop));
    index[loop] = rest % steps * step_of(loop);
    rest /= steps;
  }
  const auto at = [&](size_t i) {
    int64_t offset = 0;
    for (int loop = 0; loop < rank_; ++loop) offset += index[loop] * operands_[i].strides[loop];
    return static_cast<std::byte*>(data[i]) + offset * operands_[i].element_size;
  };
  Tile last{};
  for (int64_t left = end - begin; left > 0; --left) {
    const Tile tile{std::min(tile_.rows, sizes_[1] - index[1]),
                    std::min(tile_.columns, sizes_[0] - index[0])};
    workspace.run(at, tile, tile.rows == last.rows && tile.columns == last.columns);
    last = tile;
    for (int loop = 0; loop < rank_ && (index[loop] += step_of(loop)) >= sizes_[loop]; ++loop)
      index[loop] = 0;
  }
}

}  // namespace unbent::kernels
