#pragma once

#include <array>

#include "base/formula.h"
#include "sym/dim.h"

// An op lists its members once, in `fields`, and a Fields walks that list to hash the op, print it, find
// its sizes, store it or read it back:
//
//   void fields(Fields& f) override { f("axis", axis)("count", count)("step", step, 1); }
//
// A field is a number, flag, string, Dim, DType or Formula; an enum for which `names_of` gives the names of
// the values; a struct with `fields` of its own; or a vector or optional of those.
//
// The text is "axis=0 count=n". A flag shows as its name if it is set. An enum, a formula and a field with
// no name show as their value alone.

namespace unbent {

class Fields {
 public:
  virtual ~Fields() = default;

  template <class T>
  Fields& operator()(std::string_view name, T& value) {
    return field(name, value, Role::Shown);
  }

  /// The text leaves it out while it has its `usual` value.
  template <class T>
  Fields& operator()(std::string_view name, T& value, const std::type_identity_t<T>& usual) {
    return field(name, value, value == usual ? Role::Usual : Role::Shown);
  }

  /// Stored, but no part of the text, and ops that differ only here are interchangeable.
  template <class T>
  Fields& aside(T& value) {
    return field("", value, Role::Aside);
  }

  /// The place of one of several alternatives. Gives the place that was read, or else `index`.
  virtual int64_t choose(int64_t index, std::span<const std::string_view> names) {
    return number(index, 0, std::ssize(names) - 1);
  }

 protected:
  enum class Role : uint8_t { Shown, Usual, Aside };
  /// What kind of field has just been walked.
  enum class Form : uint8_t { Value, Flag, Word, List, Record };

  // Only a Fields that reads an op may change anything: the others run on ops that threads share.

  /// Whether to walk the field, after which `leave` is called.
  virtual bool enter(Role /*role*/) { return true; }
  virtual void leave(std::string_view /*name*/, Form /*form*/) {}

  /// Gives the number that was read, from `low` to `high`, or else `value`.
  virtual int64_t number(int64_t value, int64_t low, int64_t high) = 0;
  virtual Form walk(std::string& text) = 0;
  virtual Form walk(Dim& size) = 0;

  // By default these are numbers too.
  /// Of a vector, or of an optional.
  virtual size_t count(size_t items, size_t most);
  virtual Form walk(float& real);
  virtual Form walk(DType& dtype);
  virtual Form walk(Formula& formula);

  Form walk(bool& flag);
  Form walk(int& integer);
  Form walk(int64_t& integer);
  Form walk(std::vector<bool>& flags);

  template <class T>
  Form walk(std::vector<T>& items) {
    if (const size_t read = count(items.size(), INT64_MAX); read != items.size()) items.resize(read);
    for (T& item : items) field("", item, Role::Shown);
    return Form::List;
  }

  template <class T>
  Form walk(std::optional<T>& item) {
    if (count(item ? 1 : 0, 1) == 0) return Form::Word;
    return walk(item ? *item : item.emplace());
  }

  template <class T>
  Form walk(T& value) {
    if constexpr (std::is_enum_v<T>) {
      update(value, static_cast<T>(choose(static_cast<int64_t>(value), names_of(value))));
      return Form::Word;
    } else {
      value.fields(*this);
      return Form::Record;
    }
  }

 private:
  template <class T>
  Fields& field(std::string_view name, T& value, Role role) {
    if (enter(role)) leave(name, walk(value));
    return *this;
  }

  template <class T>
  static void update(T& value, T read) {
    if (read != value) value = read;
  }
};

/// For `names_of`. An empty name leaves that value out of the text.
template <class... Name>
constexpr std::array<std::string_view, sizeof...(Name)> name_list(Name... names) {
  return {names...};
}

}  // namespace unbent
