// What follows from an op's fields: its digest, its sizes and its text.

#include <bit>

#include "ir/op.h"

namespace unbent {
namespace {

class Hasher final : public Fields {
 public:
  std::string bytes;

 private:
  using Fields::walk;

  bool enter(Role role) override { return role != Role::Aside; }

  int64_t number(int64_t value, int64_t /*low*/, int64_t /*high*/) override {
    append(value);
    return value;
  }

  Form walk(std::string& text) override {
    append(text.size());
    bytes += text;
    return Form::Value;
  }

  Form walk(Dim& size) override {
    append(size.is_constant());
    size.is_constant() ? append(size.value()) : append(size.digest());
    return Form::Value;
  }

  void append(const auto& plain) { bytes.append(reinterpret_cast<const char*>(&plain), sizeof plain); }
};

class SizeFinder final : public Fields {
 public:
  Dims sizes;

 private:
  using Fields::walk;

  int64_t number(int64_t value, int64_t /*low*/, int64_t /*high*/) override { return value; }
  Form walk(std::string& /*text*/) override { return Form::Value; }
  Form walk(Formula& /*formula*/) override { return Form::Word; }

  Form walk(Dim& size) override {
    sizes.push_back(size);
    return Form::Value;
  }
};

class Printer final : public Fields {
 public:
  std::string text() const { return joined(open_.back(), " "); }

 private:
  using Fields::walk;
  using Pieces = std::vector<std::string>;

  static std::string joined(const Pieces& pieces, std::string_view separator) {
    std::string text;
    for (const std::string& piece : pieces) text.append(text.empty() ? "" : separator).append(piece);
    return text;
  }

  bool enter(Role role) override {
    if (role == Role::Shown) open_.emplace_back();
    return role == Role::Shown;
  }

  void leave(std::string_view name, Form form) override {
    const std::string inner = form == Form::List ? "[" + joined(open_.back(), ", ") + "]" : text();
    open_.pop_back();
    if (name.empty() || form == Form::Word) {
      add(inner);
    } else if (form == Form::Flag) {
      add(inner == "true" ? name : "");
    } else {
      add(form == Form::Record ? fmt::format("{}({})", name, inner) : fmt::format("{}={}", name, inner));
    }
  }

  int64_t choose(int64_t index, std::span<const std::string_view> names) override {
    add(names[index]);
    return index;
  }

  int64_t number(int64_t value, int64_t /*low*/, int64_t /*high*/) override {
    add(std::to_string(value));
    return value;
  }

  size_t count(size_t items, size_t /*most*/) override { return items; }
  Form walk(std::string& text) override { return add(text); }
  Form walk(Dim& size) override { return add(to_string(size)); }
  Form walk(float& real) override { return add(fmt::format("{}", real)); }
  Form walk(DType& dtype) override { return add(name_of(dtype), Form::Word); }
  Form walk(Formula& formula) override { return add(to_string(formula), Form::Word); }

  Form add(std::string_view piece, Form form = Form::Value) {
    if (!piece.empty()) open_.back().emplace_back(piece);
    return form;
  }

  /// What has been printed of each field that is being walked, outermost first.
  std::vector<Pieces> open_{1};
};

}  // namespace

size_t Fields::count(size_t items, size_t most) {
  return number(static_cast<int64_t>(items), 0, static_cast<int64_t>(most));
}

Fields::Form Fields::walk(bool& flag) {
  update(flag, choose(flag ? 1 : 0, name_list("false", "true")) != 0);
  return Form::Flag;
}

Fields::Form Fields::walk(int& integer) {
  update(integer, static_cast<int>(number(integer, INT32_MIN, INT32_MAX)));
  return Form::Value;
}

Fields::Form Fields::walk(int64_t& integer) {
  update(integer, number(integer, INT64_MIN, INT64_MAX));
  return Form::Value;
}

Fields::Form Fields::walk(float& real) {
  const auto bits = std::bit_cast<int>(real);
  int read = bits;
  walk(read);
  if (read != bits) real = std::bit_cast<float>(read);
  return Form::Value;
}

Fields::Form Fields::walk(DType& dtype) {
  number(static_cast<int64_t>(dtype), INT64_MIN, INT64_MAX);
  return Form::Word;
}

Fields::Form Fields::walk(std::vector<bool>& flags) {
  if (const size_t read = count(flags.size(), INT64_MAX); read != flags.size()) flags.resize(read);
  for (auto held : flags) {
    bool flag = held;
    field("", flag, Role::Shown);
    if (flag != held) held = flag;
  }
  return Form::List;
}

/// Only what a step's function reads counts.
Fields::Form Fields::walk(Formula& formula) {
  if (const size_t read = count(formula.size(), INT64_MAX); read != formula.size()) formula.resize(read);
  for (Step& step : formula) {
    update(step.fn,
           static_cast<Fn>(number(static_cast<int64_t>(step.fn), 0, static_cast<int64_t>(Fn::Select))));
    walk(step.dtype);
    for (int& arg : std::span(step.args).first(step.fn == Fn::Input ? 1 : arity(step.fn))) walk(arg);
    if (step.fn != Fn::Literal) continue;
    if (!is_float(step.dtype)) {
      walk(step.integer);
      continue;
    }
    const auto bits = std::bit_cast<int64_t>(step.real);
    if (const int64_t read = number(bits, INT64_MIN, INT64_MAX); read != bits)
      step.real = std::bit_cast<double>(read);
  }
  return Form::Word;
}

void Op::show_fields(Fields& viewer) const { const_cast<Op*>(this)->fields(viewer); }

Digest Op::digest() const {
  Hasher hasher;
  hasher.bytes.append(name()).push_back(' ');
  show_fields(hasher);
  return digest_of(hasher.bytes);
}

Dims Op::sizes() const {
  SizeFinder finder;
  show_fields(finder);
  return std::move(finder.sizes);
}

std::string Op::attributes() const {
  Printer printer;
  show_fields(printer);
  return printer.text();
}

}  // namespace unbent
