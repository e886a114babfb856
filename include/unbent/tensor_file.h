#pragma once

#include <unbent/session.h>

namespace unbent {

/// A file of inputs or answers. Malformed bytes throw Error, whatever they hold.
///
/// In an archive, the elements of a sequence `s` are the arrays `s[0]`, `s[1]` and so on.
class TensorFile {
 public:
  enum class Format : uint8_t { Npz, Npy, TensorProto, Raw };

  /// The format follows from the first bytes, whatever the name. Text is never taken for raw elements.
  static TensorFile open(const std::string& path);
  /// The bytes must outlive this object, though not what it reads. `label` names them in errors.
  TensorFile(std::string_view bytes, Format format, std::string label);

  Format format() const;
  /// The arrays of an archive, or the name that a TensorProto gives itself.
  const std::vector<std::string>& names() const;
  bool contains(const std::string& name) const;

  /// The archive's array of that name, or the only tensor of another format. Nothing is converted:
  /// `wanted` supplies only what the file does not say, which is the type of NumPy's opaque
  /// elements (bfloat16 and its like), and the type and shape of raw ones, with one size left open
  /// at most. Not for several threads at once.
  Datum read(const ValueInfo& wanted) const;

 private:
  struct Impl;
  std::shared_ptr<Impl> impl_;
};

/// Replaces the file whole or not at all. Absent optionals and empty sequences leave no array.
void save_npz(const std::string& path, const std::map<std::string, Datum>& values);

/// The same, in the format that the ending names. A .npy file, a .pb (TensorProto) and a .bin or .raw (raw
/// elements) hold one tensor. The ending of a format that is not written, such as .csv, throws Error; any
/// other gives an archive.
void save_tensors(const std::string& path, const std::map<std::string, Datum>& values);

}  // namespace unbent
