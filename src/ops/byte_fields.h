#pragma once

#include "ir/op.h"

// Numbers that are stored in rows of bytes. A row is one block or more, of a fixed size and form, and a
// result has the numbers of those blocks side by side.

namespace unbent::ops {

/// The float of 16 or 32 bits at `offset` in each block of uint8 [rows, any], with its lowest byte first.
struct JoinBytes final : Op {
  JoinBytes(DType dtype, int block_bytes, int offset)
      : dtype(dtype), block_bytes(block_bytes), offset(offset) {}

  std::string_view name() const override { return "JoinBytes"; }
  void fields(Fields& f) override { f("", dtype)("block_bytes", block_bytes)("offset", offset); }
  Facts infer(Inference& in) const override;
  Values decompose(Builder& b, const Values& inputs) const override;
  int input_axis(const Values& /*inputs*/, size_t /*input*/, int output_axis) const override {
    return output_axis == 0 ? 0 : kMixed;
  }

  DType dtype;
  int block_bytes;
  int offset;
};

/// The rows of a uint8 matrix at int64 indices [rows, 1], read as uint8 or as such floats. An index that is
/// out of range takes the first row.
struct LookUpBytes final : Op {
  explicit LookUpBytes(DType dtype, bool widens = false) : dtype(dtype), widens(widens) {}

  std::string_view name() const override { return "LookUpBytes"; }
  void fields(Fields& f) override { f("", dtype)("widens", widens, false); }
  Facts infer(Inference& in) const override;
  Values decompose(Builder& b, const Values& inputs) const override;
  int input_axis(const Values& /*inputs*/, size_t input, int output_axis) const override {
    return output_axis != 0 ? kMixed : input == 0 ? kUnrelated : 0;
  }

  DType dtype;
  /// Whether it gives half floats as float32.
  bool widens;
};

/// Where a block keeps `width` bits of each of its codes.
struct CodeBits {
  void fields(Fields& f) { f("width", width)("places", places); }

  int width = 0;
  /// For each code, the number in the block of the lowest of these bits. All are in one byte.
  std::vector<int> places;
};

struct Codes {
  void fields(Fields& f) { f("low", low)("high", high)("levels", levels, {})("zero", zero, 0); }

  /// A code that is a whole byte is signed.
  CodeBits low;
  /// Further bits, above those.
  std::optional<CodeBits> high;
  /// If not empty, the int8 that each code of up to four bits stands for.
  std::vector<int> levels;
  int zero = 0;
};

/// (code - zero) * scale - minimum, as float32 [rows, codes].
///
/// Inputs: uint8 [rows, any], float32 scales [rows, groups] and, optionally, as many minima. A group is a
/// whole block, or a multiple of kSpan adjacent codes in one.
struct DecodeRows final : Op {
  enum Input : uint8_t { kBytes, kScales, kMinima };
  /// Counting from the first, each kSpan codes have their low bits within as many bytes, and their high bits
  /// too.
  static constexpr int kSpan = 16;

  DecodeRows(Codes codes, int block_bytes) : codes(std::move(codes)), block_bytes(block_bytes) {}

  std::string_view name() const override { return "DecodeRows"; }
  void fields(Fields& f) override { f("block_bytes", block_bytes)("", codes); }
  Facts infer(Inference& in) const override;
  Values decompose(Builder& b, const Values& inputs) const override;
  int input_axis(const Values& /*inputs*/, size_t /*input*/, int output_axis) const override {
    return output_axis == 0 ? 0 : kMixed;
  }

  Codes codes;
  /// kSpan or more.
  int block_bytes;
};

}  // namespace unbent::ops
