#pragma once

#include "compile/stage.h"

// The `graphs` section of an engine file: variants of a whole model, after the portable passes.

namespace unbent {

/// Stands for the source code that makes, stores and reads optimised graphs. The build defines it.
extern const std::string_view kCompilerDigest;

/// Throws ops::Unstorable if the plan alone rules a variant out.
void expect_storable(const StagePlan& plan);
/// A variant of the main graph's first stage, as an entry. Throws ops::Unstorable.
std::string store_variant(const onnx::Model& model, const ImportedStage& optimised);
/// Throws unless the entry is a valid graph over this model's inputs and weights.
ImportedStage restore_variant(const onnx::Model& model, std::string_view entry);

std::string join_entries(const std::vector<std::string>& entries);
/// Throws Error if another release wrote them.
std::vector<std::string_view> split_entries(std::string_view section);

}  // namespace unbent
