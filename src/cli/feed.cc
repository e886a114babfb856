#include "cli/feed.h"

#include <fmt/format.h>
#include <unbent/tensor_file.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <random>

#include "base/check.h"
#include "base/elements.h"
#include "base/shape.h"

namespace unbent::cli {
namespace {

[[noreturn]] void fail_unknown(const std::vector<ValueInfo>& values, const std::string& name,
                               const char* role) {
  std::string names;
  for (const ValueInfo& value : values) names += fmt::format("{}'{}'", names.empty() ? "" : ", ", value.name);
  fail("no {} is named '{}'; the model has {}", role, name, names.empty() ? "none" : names);
}

struct FileArgument {
  const ValueInfo* value = nullptr;
  std::string path;
};

/// Names and paths may both hold '=', so the model's names decide where to split.
FileArgument parse_file_argument(const std::string& text, const std::vector<ValueInfo>& wanted) {
  if (text.find('=') == std::string::npos || access(text.c_str(), F_OK) == 0) return {nullptr, text};
  for (const ValueInfo& value : wanted) {
    if (text.starts_with(value.name + '=')) return {&value, text.substr(value.name.size() + 1)};
  }
  const size_t equals = text.find('=');
  return {&wanted[index_of(wanted, text.substr(0, equals), "tensor")], text.substr(equals + 1)};
}

/// Gives false if the file does not say which value it holds.
bool read_named(const TensorFile& file, const std::vector<ValueInfo>& wanted, Feed& feed) {
  bool named = file.format() == TensorFile::Format::Npz;
  for (const ValueInfo& value : wanted) {
    if (!file.contains(value.name)) continue;
    feed[value.name] = file.read(value);
    named = true;
  }
  return named;
}

/// Sizes, or a shape tensor's values, which may be negative.
std::optional<Shape> parse_sizes(const std::string& text) {
  Shape sizes;
  if (text == "scalar") return sizes;
  for (const std::string& part : split(text, 'x')) {
    const auto [end, error] = std::from_chars(part.data(), part.data() + part.size(), sizes.emplace_back());
    if (error != std::errc() || *end != '\0') return std::nullopt;
  }
  return sizes;
}

/// Whether the input is a scalar or vector of so many integers. Then they cannot be its shape, but for
/// `1` of a vector of one, where the made-up value is 1 too.
bool are_values_of(const ValueInfo& input, const Shape& sizes) {
  if (!input.dtype || !is_integer(*input.dtype) || input.is_sequence || !input.shape) return false;
  if (input.shape->size() != 1) return input.shape->empty() && sizes.size() == 1;
  const int64_t* count = std::get_if<int64_t>(&input.shape->front());
  return count != nullptr ? *count == std::ssize(sizes) : sizes.size() > 1;
}

/// As in trtexec, a name may stand in single quotes, and one '*' in it matches any text.
bool matches(std::string_view pattern, std::string_view name) {
  if (pattern == name) return true;
  while (pattern.starts_with(' ')) pattern.remove_prefix(1);
  if (pattern.size() > 1 && pattern.starts_with('\'') && pattern.ends_with('\''))
    pattern = pattern.substr(1, pattern.size() - 2);
  const size_t star = pattern.find('*');
  if (star == std::string_view::npos) return pattern == name;
  return name.starts_with(pattern.substr(0, star)) && name.substr(star).ends_with(pattern.substr(star + 1));
}

/// Takes NAME:1x3 or several with commas between them. A name may itself hold ':' or ','.
void add_sizes(const std::string& argument, const std::vector<ValueInfo>& inputs,
               std::map<std::string, Shape>& sizes) {
  std::string pending;
  for (const std::string& part : split(argument, ',')) {
    pending += pending.empty() ? part : "," + part;
    const size_t colon = pending.rfind(':');
    if (colon == std::string::npos) continue;
    if (const auto given = parse_sizes(pending.substr(colon + 1))) {
      const std::string pattern = pending.substr(0, colon);
      const auto is_named = [&](const ValueInfo& input) { return matches(pattern, input.name); };
      if (std::ranges::none_of(inputs, is_named)) fail_unknown(inputs, pattern, "input");
      for (const ValueInfo& input : inputs) {
        if (is_named(input)) sizes[input.name] = *given;
      }
      pending.clear();
    }
  }
  if (!pending.empty()) fail("--shapes: expected NAME:1x3x224x224, found '{}'", pending);
}

Shape shape_to_invent(const ValueInfo& input) {
  if (!input.shape || input.is_sequence) {
    fail("cannot make up input '{}': give it with --inputs{}", input.name,
         input.is_sequence ? "" : " or --shapes");
  }
  Shape shape;
  bool guessed = false;
  for (const ValueInfo::Dimension& dimension : *input.shape) {
    const int64_t* size = std::get_if<int64_t>(&dimension);
    guessed = guessed || size == nullptr;
    shape.push_back(size != nullptr ? *size : 1);
  }
  if (guessed) {
    fmt::print(stderr, "unbent: input '{}' has open sizes; using {} (choose with --shapes)\n", input.name,
               to_string(shape));
  }
  return shape;
}

/// Floats are random. Integers and booleans are 1, which suits indices, masks and counts alike.
Tensor invent(DType type, const Shape& shape) {
  Tensor tensor(type, shape);
  if (type == DType::String) return tensor;
  std::minstd_rand random;
  std::uniform_real_distribution<double> uniform(-1, 1);
  for (int64_t i = 0; i < tensor.count(); ++i) set_real(tensor, i, is_float(type) ? uniform(random) : 1);
  return tensor;
}

}  // namespace

std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> parts(1);
  for (const char letter : text) {
    if (letter == separator) {
      parts.emplace_back();
    } else {
      parts.back() += letter;
    }
  }
  return parts;
}

size_t index_of(const std::vector<ValueInfo>& values, const std::string& name, const char* role) {
  const auto found = std::ranges::find(values, name, &ValueInfo::name);
  if (found == values.end()) fail_unknown(values, name, role);
  return found - values.begin();
}

Feed read_values(const std::vector<std::string>& arguments, const std::vector<ValueInfo>& wanted) {
  Feed feed;
  std::vector<std::pair<std::string, TensorFile>> unnamed;
  for (const std::string& text : arguments) {
    const auto [value, path] = parse_file_argument(text, wanted);
    const TensorFile file = TensorFile::open(path);
    if (value != nullptr) {
      feed[value->name] = file.read(*value);
    } else if (!read_named(file, wanted, feed)) {
      unnamed.emplace_back(path, file);
    }
  }
  for (const auto& [path, file] : unnamed) {
    const auto missing =
        std::ranges::find_if(wanted, [&](const ValueInfo& v) { return !feed.contains(v.name); });
    if (missing == wanted.end()) fail("'{}' is one file too many: the model takes {}", path, wanted.size());
    feed[missing->name] = file.read(*missing);
  }
  return feed;
}

void add_value_files(files::FileUses& uses, const char* role, const std::vector<std::string>& arguments) {
  for (const std::string& text : arguments) {
    uses.reads(role, text);
    if (access(text.c_str(), F_OK) == 0) continue;
    for (size_t at = text.find('='); at != std::string::npos; at = text.find('=', at + 1))
      uses.reads(role, text.substr(at + 1));
  }
}

void FeedFlags::declare(Flags& flags) {
  flags.option("-i,--inputs", "[NAME=]FILE", files_,
               "A .npz archive by input name; or .npy, .pb (TensorProto) or raw files, by NAME or in order");
  flags.option("--shapes", "NAME:1x3x8", shapes_,
               "Shapes of raw files, and of the inputs that bench makes up");
}

ShapedInputs FeedFlags::shaped_inputs(const Session& session) const {
  ShapedInputs shaped{session.inputs()};
  std::ranges::copy(session.overridable_inputs(), std::back_inserter(shaped.inputs));
  std::map<std::string, Shape> given;
  for (const std::string& argument : shapes_) add_sizes(argument, shaped.inputs, given);
  for (ValueInfo& input : shaped.inputs) {
    if (!given.contains(input.name)) continue;
    Shape sizes = given[input.name];
    if (are_values_of(input, sizes)) {
      const Shape shape(input.shape->size(), std::ssize(sizes));
      const Tensor values = from_integers(*input.dtype, shape, sizes);
      if (to_integers(values) != sizes)
        fail("--shapes: expected values of {} for '{}', found {}", *input.dtype, input.name,
             to_string(sizes));
      shaped.values[input.name] = values;
      sizes = shape;
    }
    if (std::ranges::any_of(sizes, [](int64_t size) { return size < 0; }))
      fail("--shapes: expected NAME:1x3x224x224, found {} for '{}'", to_string(sizes), input.name);
    input.shape.emplace(sizes.begin(), sizes.end());
  }
  return shaped;
}

Feed FeedFlags::read(const Session& session) const {
  ShapedInputs shaped = shaped_inputs(session);
  Feed feed = read_values(files_, shaped.inputs);
  feed.merge(shaped.values);
  return feed;
}

Feed FeedFlags::read_or_invent(const Session& session, Feed feed) const {
  const bool has_files = !files_.empty() || !feed.empty();
  feed.merge(read(session));
  const std::vector<ValueInfo> inputs = shaped_inputs(session).inputs;
  for (const ValueInfo& input : std::span(inputs).first(session.inputs().size())) {
    if (feed.contains(input.name) || input.is_optional) continue;
    if (has_files) fmt::print(stderr, "unbent: no file has input '{}'; making it up\n", input.name);
    feed[input.name] = invent(input.dtype.value_or(DType::F32), shape_to_invent(input));
  }
  return feed;
}

}  // namespace unbent::cli
