#include <algorithm>
#include <cmath>

#include "base/shape.h"
#include "onnx/import/operators/quantising.h"
#include "ops/linear.h"

// Operators that decode blocks of bytes, most of them in GGUF's formats.

namespace unbent::onnx {
namespace {

/// Reads the same field of every block. Each result is float32, with a row for each block.
class Blocks {
 public:
  explicit Blocks(const Expr& bytes) : bytes_(bytes) {}

  Expr half(int offset, DType dtype = DType::F16) const {
    return word(offset, DType::U16).convert(Fn::Bitcast, dtype).widened();
  }
  Expr single(int offset) const { return word(offset, DType::U32).convert(Fn::Bitcast, DType::F32); }
  Expr signed_bytes(int offset, int count) const {
    return bytes(offset, count).convert(Fn::Bitcast, DType::I8).to(DType::F32);
  }

  /// `width` bits of each byte, from bit `low` up.
  Expr bits(int offset, int count, int low, int width) const {
    return (combine(Fn::ShiftRight, bytes(offset, count), low) & ((1 << width) - 1)).to(DType::F32);
  }

  /// Codes of `width` bits. Each `run` of bytes gives the lowest code of every byte, then the next, and so
  /// on.
  Expr codes(int offset, int count, int width, int run) const {
    const Expr runs = bytes(offset, count).reshape({bytes_->dim(0), count / run, run});
    Values parts;
    for (int low = 0; low < 8; low += width)
      parts.push_back(combine(Fn::ShiftRight, runs, low) & ((1 << width) - 1));
    return flat(runs.with(ops::concat(runs.builder(), parts, 2))).to(DType::F32);
  }

  /// Each byte is a fraction of 256. These are the first digit in base 3 of every one, then the second.
  Expr trits(int offset, int count, int digits) const {
    const Expr powers =
        bytes_.with(bytes_.builder().constant(Tensor::of<int32_t>({5, 1}, {1, 3, 9, 27, 81})));
    const Expr rest = (bytes(offset, count).to(DType::I32).unsqueeze(1) * powers.slice(0, 0, digits)) & 255;
    return flat((rest * 3 / 256).to(DType::F32));
  }

  /// The entry of a table of 256 for each byte.
  Expr looked_up(int offset, int count, float (*entry)(int byte)) const {
    std::vector<float> table(256);
    for (int byte = 0; byte < 256; ++byte) table[byte] = entry(byte);
    return bytes_.with(bytes_.builder().constant(Tensor::of({256}, table))).gather(bytes(offset, count), 0);
  }

  static Expr flat(const Expr& x) { return x.reshape({x->dim(0), product(dims_between(x, 1, x->rank()))}); }

  /// As they are.
  Expr bytes(int offset, int count) const { return bytes_.slice(1, offset, count); }

 private:
  Expr word(int offset, DType dtype) const {
    Expr sum = bytes(offset, 1).to(dtype);
    for (int i = 1; i < static_cast<int>(size_of(dtype)); ++i)
      sum = sum | combine(Fn::ShiftLeft, bytes(offset + i, 1).to(dtype), 8 * i);
    return sum;
  }

  Expr bytes_;
};

Expr side_by_side(std::initializer_list<Expr> parts) {
  return parts.begin()->with(ops::concat(parts.begin()->builder(), Values(parts.begin(), parts.end()), 1));
}

/// As [blocks, groups, codes], where each scale serves a group of adjacent codes.
Expr scaled(const Expr& scales, const Expr& codes) {
  return scales.unsqueeze(2) *
         codes.reshape({codes->dim(0), scales->dim(1), floor_div(codes->dim(1), scales->dim(1))});
}

Expr level_of(const Expr& codes, const std::vector<float>& levels) {
  return codes.with(codes.builder().constant(Tensor::of({16}, levels))).gather(codes.to(DType::I64), 0);
}

Expr nonlinear(const Expr& codes) {
  return level_of(codes, {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113});
}

/// Twice the float4 that each code is.
Expr doubled_float4(const Expr& codes) {
  return level_of(codes, {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12});
}

Expr nibbles(const Blocks& b, int offset) { return b.codes(offset, 16, 4, 16); }
Expr five_bits(const Blocks& b, int offset) { return nibbles(b, offset + 4) + b.codes(offset, 4, 1, 1) * 16; }

/// Eight groups, each with a scale and a minimum of six bits.
Expr with_six_bit_scales(const Blocks& b, const Expr& codes) {
  const auto six_bits = [&](int offset, int nibble) {
    return side_by_side({b.bits(offset, 4, 0, 6), b.bits(12, 4, nibble, 4) + b.bits(offset, 4, 6, 2) * 16});
  };
  return scaled(b.half(0) * six_bits(4, 0), codes) - (b.half(2) * six_bits(8, 4)).unsqueeze(2);
}

Expr q2_k(const Blocks& b) {
  return scaled(b.half(80) * b.bits(0, 16, 0, 4), b.codes(16, 64, 2, 32)) -
         (b.half(82) * b.bits(0, 16, 4, 4)).unsqueeze(2);
}

Expr q3_k(const Blocks& b) {
  return scaled(b.half(108) * (b.codes(96, 8, 4, 8) + b.codes(104, 4, 2, 4) * 16 - 32),
                b.codes(32, 64, 2, 32) + b.codes(0, 32, 1, 32) * 4 - 4);
}

Expr q5_k(const Blocks& b) {
  return with_six_bit_scales(b, b.codes(48, 128, 4, 32) + b.codes(16, 32, 1, 32) * 16);
}

Expr q6_k(const Blocks& b) {
  return scaled(b.half(208) * b.signed_bytes(192, 16),
                b.codes(0, 128, 4, 64) + b.codes(128, 64, 2, 32) * 16 - 32);
}

Expr iq4_xs(const Blocks& b) {
  return scaled(b.half(0) * (b.codes(4, 4, 4, 1) + b.codes(2, 2, 2, 1) * 16 - 32),
                nonlinear(b.codes(8, 128, 4, 16)));
}

Expr tq1_0(const Blocks& b) {
  return b.half(52) * (side_by_side({b.trits(0, 32, 5), b.trits(32, 16, 5), b.trits(48, 4, 4)}) - 1);
}

Expr mxfp4(const Blocks& b) {
  return b.looked_up(0, 1, [](int byte) { return std::ldexp(0.5F, byte - 127); }) *
         doubled_float4(nibbles(b, 1));
}

Expr nvfp4(const Blocks& b) {
  // Half of an unsigned float8, whose NaN counts as 0.
  const auto scale = [](int byte) {
    const int exponent = byte >> 3 & 15;
    const int mantissa = (byte & 7) + (exponent > 0 ? 8 : 0);
    return byte == 127 ? 0 : std::ldexp(static_cast<float>(mantissa), std::max(exponent, 1) - 11);
  };
  return scaled(b.looked_up(0, 4, scale), doubled_float4(b.codes(4, 32, 4, 8)));
}

struct Format {
  std::string_view name;
  int64_t elements;
  int64_t bytes;
  Expr (*decode)(const Blocks&);
};

constexpr Format kFormats[] = {
    {"gguf:q1_0", 128, 18, [](const Blocks& b) { return b.half(0) * (b.codes(2, 16, 1, 1) * 2 - 1); }},
    {"gguf:q2_0", 64, 18, [](const Blocks& b) { return b.half(0) * (b.codes(2, 16, 2, 1) - 1); }},
    {"gguf:q4_0", 32, 18, [](const Blocks& b) { return b.half(0) * (nibbles(b, 2) - 8); }},
    {"gguf:q4_1", 32, 20, [](const Blocks& b) { return b.half(0) * nibbles(b, 4) + b.half(2); }},
    {"gguf:q5_0", 32, 22, [](const Blocks& b) { return b.half(0) * (five_bits(b, 2) - 16); }},
    {"gguf:q5_1", 32, 24, [](const Blocks& b) { return b.half(0) * five_bits(b, 4) + b.half(2); }},
    {"gguf:q8_0", 32, 34, [](const Blocks& b) { return b.half(0) * b.signed_bytes(2, 32); }},
    {"gguf:q8_1", 32, 36, [](const Blocks& b) { return b.half(0) * b.signed_bytes(4, 32); }},
    {"gguf:q2_k", 256, 84, q2_k},
    {"gguf:q3_k", 256, 110, q3_k},
    {"gguf:q4_k", 256, 144, [](const Blocks& b) { return with_six_bit_scales(b, b.codes(16, 128, 4, 32)); }},
    {"gguf:q5_k", 256, 176, q5_k},
    {"gguf:q6_k", 256, 210, q6_k},
    {"gguf:q8_k", 256, 292, [](const Blocks& b) { return b.single(0) * b.signed_bytes(4, 256); }},
    {"gguf:iq4_nl", 32, 18, [](const Blocks& b) { return b.half(0) * nonlinear(nibbles(b, 2)); }},
    {"gguf:iq4_xs", 256, 136, iq4_xs},
    {"gguf:tq1_0", 256, 54, tq1_0},
    {"gguf:tq2_0", 256, 66, [](const Blocks& b) { return b.half(64) * (b.codes(0, 64, 2, 32) - 1); }},
    {"gguf:mxfp4", 32, 17, mxfp4},
    {"gguf:nvfp4", 64, 36, nvfp4},
};

const Format& find_format(std::string_view name) {
  std::string known;
  for (const Format& format : kFormats) {
    if (format.name == name) return format;
    known.append(known.empty() ? "" : ", ").append(format.name);
  }
  fail("format '{}' is not supported; expected one of {}", name, known);
}

void dequantize_packed(Context& c) {
  const Format& format = find_format(c.text("format"));
  const Expr x = input(c, 0, 1);
  ops::expect_dtype(x->fact, DType::U8, "the blocks");
  const Shape& shape = c.integers("shape");
  if (shape.empty() || std::ranges::min(shape) < 0 || shape.back() % format.elements != 0)
    fail("expected a shape that ends in a multiple of {}, found {}", format.elements, to_string(shape));
  const int64_t blocks = checked_count(shape) / format.elements;
  const Dim bytes = Dim(blocks) * format.bytes;
  c.b.require(equal(x->dim(0), bytes), "expected {} bytes, found {}", {bytes, x->dim(0)});
  const Expr y = format.decode(Blocks(x.reshape({blocks, format.bytes})));
  c.set_output(y.reshape({shape.begin(), shape.end()}).to(c.dtype("output_dtype", DType::F32)));
}

/// By ggml's number for it. The formats of one float are no blocks to the standard.
Format numbered_format(int64_t number) {
  constexpr std::pair<int64_t, std::string_view> kNames[] = {
      {2, "gguf:q4_0"},  {6, "gguf:q5_0"},    {8, "gguf:q8_0"},    {13, "gguf:q5_k"},
      {14, "gguf:q6_k"}, {20, "gguf:iq4_nl"}, {23, "gguf:iq4_xs"}, {42, "gguf:q2_0"}};
  if (number == 0) return {"float32", 1, 4, [](const Blocks& b) { return b.single(0); }};
  if (number == 1) return {"float16", 1, 2, [](const Blocks& b) { return b.half(0); }};
  if (number == 30) return {"bfloat16", 1, 2, [](const Blocks& b) { return b.half(0, DType::BF16); }};
  for (const auto& [known, name] : kNames) {
    if (known == number) return find_format(name);
  }
  fail("packed_type {} is not supported; expected 0, 1, 2, 6, 8, 13, 14, 20, 23, 30 or 42", number);
}

/// An index that is out of range takes the first row.
void gather_packed(Context& c) {
  const Format format = numbered_format(c.integer("packed_type"));
  const Expr table = input(c, 0, 2);
  ops::expect_dtype(table->fact, DType::U8, "the blocks");
  const int64_t width = positive(c, "K");
  if (width % format.elements != 0)
    fail("attribute K must be a multiple of {}, but is {}", format.elements, width);
  const int64_t blocks = width / format.elements;
  c.b.require(equal(table->dim(1), blocks * format.bytes), "expected rows of {} bytes, found {}",
              {blocks * format.bytes, table->dim(1)});
  const Expr indices = index_input(c, 1);
  const Expr rows = table.gather(where((indices >= 0) & (indices < table->dim(0)), indices, 0), 0);
  const Expr y = format.decode(Blocks(rows.reshape({product(indices->shape()) * blocks, format.bytes})));
  c.set_output(y.reshape(joined(indices->shape(), {width})).to(c.dtype("output_dtype", DType::BF16)));
}

/// Each column is blocks of 32 weights: a float32 scale, perhaps a zero point, and codes as in q4_0. A byte
/// has codes that are 16 apart, so the input is put in that order.
void matmul_fp_q4(Context& c) {
  constexpr int kBlock = 32;
  const int64_t type = c.integer("blk_quant_type", 1);
  if (type != 0 && type != 1) fail("attribute blk_quant_type must be 0 or 1, but is {}", type);
  const int codes_at = type == 1 ? 5 : 4;
  const Dims shape = sizes_input(c, 2, 2);
  const int64_t depth = c.concrete(shape[0]);
  const int64_t columns = c.concrete(shape[1]);
  const Dim blocks = floor_div(Dim(depth) + (kBlock - 1), kBlock);
  const Expr x = input_of_rank_from(c, 0, 1);
  c.b.require(equal(x->dim(-1), depth), "expected inputs of width {}, found {}", {depth, x->dim(-1)});
  const Dims rows = dims_between(x, 0, x->rank() - 1);
  const Expr paired = x.pad(-1, 0, blocks * kBlock - depth)
                          .reshape(joined(rows, {blocks, 2, kBlock / 2}))
                          .move_axis(-1, -2)
                          .reshape(joined(rows, {blocks * kBlock}));

  // Only constants can be packed for the product's kernel.
  Builder folding = c.b;
  folding.fold_everything = true;
  ops::expect_dtype(c.input(1)->fact, DType::U8, "the blocks");
  const Blocks b(Expr(folding, c.input(1)).reshape({blocks * columns, codes_at + kBlock / 2}));
  const auto by_column = [&](const Expr& y) {
    return y.reshape({columns, blocks * y->dim(1)}).transpose({1, 0});
  };
  const Values operands{paired, by_column(b.bytes(codes_at, kBlock / 2)), by_column(b.single(0)),
                        type == 1 ? by_column(b.bits(4, 1, 0, 8)) : middle_code(c, 4, 2)};
  c.set_output(c.b.add(ops::Linear(ops::WeightOnly{ops::Dequantise(0, kBlock, 4)}),
                       ops::with_neutral_epilogue(c.b, operands, columns)));
}

constexpr Operator kTable[] = {
    {"DequantizePacked", dequantize_packed, {1, "format output_dtype shape"}},
    {"GatherPacked", gather_packed, {2, "K output_dtype packed_type"}, 1, kMicrosoft},
    {"MatMulFpQ4", matmul_fp_q4, {3, "blk_quant_type"}, 1, kMicrosoft},
};

}  // namespace

Operators gguf_block_operators() { return kTable; }

}  // namespace unbent::onnx
