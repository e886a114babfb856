#include "cli/feed.h"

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

std::optional<std::vector<ValueInfo::Dimension>> parse_shape(const std::string& text) {
  std::vector<ValueInfo::Dimension> shape;
  if (text == "scalar") return shape;
  for (const std::string& part : split(text, 'x')) {
    int64_t size = 0;
    const auto [end, error] = std::from_chars(part.data(), part.data() + part.size(), size);
    if (error != std::errc() || *end != '\0' || size < 0) return std::nullopt;
    shape.emplace_back(size);
  }
  return shape;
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
void apply_shapes(const std::string& argument, std::vector<ValueInfo>& inputs) {
  std::string pending;
  for (const std::string& part : split(argument, ',')) {
    pending += pending.empty() ? part : "," + part;
    const size_t colon = pending.rfind(':');
    if (colon == std::string::npos) continue;
    if (auto shape = parse_shape(pending.substr(colon + 1))) {
      const std::string pattern = pending.substr(0, colon);
      const auto is_named = [&](const ValueInfo& input) { return matches(pattern, input.name); };
      if (std::ranges::none_of(inputs, is_named)) fail_unknown(inputs, pattern, "input");
      for (ValueInfo& input : inputs) input.shape = is_named(input) ? shape : input.shape;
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

std::vector<ValueInfo> FeedFlags::shaped_inputs(const Session& session) const {
  std::vector<ValueInfo> inputs = session.inputs();
  inputs.insert(inputs.end(), session.overridable_inputs().begin(), session.overridable_inputs().end());
  for (const std::string& argument : shapes_) apply_shapes(argument, inputs);
  return inputs;
}

Feed FeedFlags::read(const Session& session) const { return read_values(files_, shaped_inputs(session)); }

Feed FeedFlags::read_or_invent(const Session& session) const {
  const std::vector<ValueInfo> inputs = shaped_inputs(session);
  Feed feed = read_values(files_, inputs);
  for (const ValueInfo& input : std::span(inputs).first(session.inputs().size())) {
    if (feed.contains(input.name) || input.is_optional) continue;
    if (!files_.empty()) fmt::print(stderr, "unbent: no file has input '{}'; making it up\n", input.name);
    feed[input.name] = invent(input.dtype.value_or(DType::F32), shape_to_invent(input));
  }
  return feed;
}

}  // namespace unbent::cli
