#pragma once

#include <unbent/session.h>

// Several requests as one batch, along axis 0.

namespace unbent::cli {

/// The size of axis 0 that all inputs share, or 0. Also 0 if one is empty.
int64_t rows_of(const Feed& feed);

/// The feeds have the same names, dtypes and ranks, and must outlive the result. Past axis 0, each size is
/// the largest of the parts', and the smaller ones are followed by zeros.
Feed join_rows(const std::vector<const Feed*>& feeds);

/// The dense tensor of that shape which starts at row `first` of `whole`, and at 0 on the other axes.
Tensor corner_of(const Tensor& whole, int64_t first, Shape shape);

}  // namespace unbent::cli
