#pragma once

#include "onnx/import/context.h"

// The importers of the nodes that desugaring makes, or that normalising marks. No table lists them.

namespace unbent::onnx {

void import_if(Context& c);
void import_loop(Context& c);

/// The size that all the inputs have along their `axes`.
void import_scan_length(Context& c);
/// What an iteration, the second input, takes of the first: from `axis`, backwards if `reverse`.
void import_scan_slice(Context& c);
/// Moves the first axis to `axis`, turned around if `reverse`.
void import_scan_output(Context& c);
/// As many leading rows of the first input as the second says.
void import_scan_trim(Context& c);
/// Adds rows of zeros to the first input until it has as many as the second.
void import_scan_pad(Context& c);

void import_sequence_empty(Context& c);
void import_sequence_insert(Context& c);
/// The length that all the sequences among the inputs have.
void import_mapped_length(Context& c);
/// As SequenceAt, but a tensor is its own element at every position.
void import_mapped_element(Context& c);

/// A ReduceMean or ReduceMax that gives 0 for a matrix of no rows.
void import_bag_reduction(Context& c);

/// The truth value in a condition, which must be one bool.
Dim import_truth(const Context& c, Value* condition);
/// Exporters leave out the dtype of an empty sequence, so a provably empty one takes any.
Value* retype_if_empty(Builder& b, Value* sequence, DType dtype);

}  // namespace unbent::onnx
