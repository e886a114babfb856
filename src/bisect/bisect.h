#pragma once

#include <unbent/bisect.h>

#include "compile/compiler.h"
#include "onnx/write/excerpts.h"

namespace unbent::bisecting {

/// The compiler that is suspected, and the terms on which it is compared with the reference.
struct Trial {
  std::shared_ptr<const Compiler> suspect;
  /// Those of the suspect.
  SessionOptions options;
  double tolerance = 0;
  RunOptions run;

  /// The outputs of an excerpt, by name.
  Feed outputs(const onnx::Excerpts::Excerpt& excerpt, std::shared_ptr<const Compiler> compiler) const;
  Feed answers(const onnx::Excerpts::Excerpt& excerpt) const;

  struct Mismatch {
    /// Empty if the compiler threw.
    std::string output;
    std::string text;
  };
  std::optional<Mismatch> check(const onnx::Excerpts::Excerpt& excerpt,
                                std::shared_ptr<const Compiler> compiler, const Feed& expected) const;
};

std::optional<Fault> find_fault(const onnx::Excerpts& model, const Feed& feed, const Trial& trial);

/// Sets what is at fault in an excerpt that the suspect gets wrong.
void blame(const onnx::Excerpts::Excerpt& excerpt, const Feed& answers, const Trial& trial, Fault& fault);

}  // namespace unbent::bisecting
