#include "engine/file/engine_file.h"

#include <algorithm>
#include <array>

#include "base/check.h"
#include "base/memory.h"
#include "base/platform/mapped_file.h"

namespace unbent {
namespace {

/// Like PNG's, it shows a transfer that changed line ends or dropped the eighth bit.
constexpr std::string_view kMagic = "\x89UNBENT\n";
constexpr uint32_t kVersion = 1;
/// The header and the table lie before it.
constexpr size_t kFirstSection = 4096;
/// Checksums go by pieces, so that a writer needs only one of them in memory.
constexpr size_t kPieceBytes = size_t{1} << 20;

struct Header {
  std::array<char, 8> magic;
  uint32_t version;
  uint32_t sections;
  uint64_t file_bytes;
};

struct Section {
  std::array<char, 16> name;
  uint64_t offset;
  uint64_t bytes;
  Digest checksum;
};

static_assert(sizeof(Header) == 24 && sizeof(Section) == 48);

template <class T>
T load(std::string_view bytes, size_t offset) {
  if (bytes.size() < offset + sizeof(T)) fail("the engine file is cut off after {} bytes", bytes.size());
  T value;
  std::memcpy(&value, bytes.data() + offset, sizeof value);
  return value;
}

template <class T>
std::string_view bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

Digest combine(const std::vector<Digest>& digests) {
  return digest_of(digests.data(), digests.size() * sizeof(Digest));
}

std::string_view name_of(const Section& section) {
  return {section.name.begin(), std::ranges::find(section.name, '\0')};
}

void check_section(std::string_view bytes, const Section& section, const std::string& prefix) {
  std::vector<Digest> digests;
  for (size_t offset = 0; offset < bytes.size(); offset += kPieceBytes)
    digests.push_back(digest_of(bytes.substr(offset, kPieceBytes)));
  if (bytes.size() != section.bytes || combine(digests) != section.checksum)
    fail("{}the engine file is damaged: its section '{}' does not match its checksum", prefix,
         name_of(section));
}

/// Checks all that comes before the sections.
Header read_header(std::string_view bytes) {
  const auto header = load<Header>(bytes, 0);
  const size_t table_end = sizeof(Header) + size_t{header.sections} * sizeof(Section);
  const bool intact = table_end + sizeof(Digest) <= kFirstSection &&
                      load<Digest>(bytes, table_end) == digest_of(bytes.substr(0, table_end));
  if (header.version > kVersion) {
    fail("the engine file has format version {}, and this release reads up to {}; {}", header.version,
         kVersion, intact ? "upgrade Unbent" : "it is newer, or damaged");
  }
  if (!intact) fail("the engine file is damaged: its header does not match its checksum");
  if (bytes.size() != header.file_bytes) {
    fail("the engine file is {}: it has {} bytes instead of {}",
         bytes.size() < header.file_bytes ? "cut off" : "damaged", bytes.size(), header.file_bytes);
  }
  return header;
}

}  // namespace

bool is_engine_file(std::string_view bytes) { return bytes.starts_with(kMagic); }

EngineContents read_engine_file(const SharedBytes& file, const std::string& prefix) {
  EngineContents contents;
  std::string sources;
  std::string_view graphs;
  Header header{};
  try {
    header = read_header(file.bytes);
  } catch (const Error& error) {
    fail("{}{}", prefix, error.what());
  }
  for (size_t index = 0; index < header.sections; ++index) {
    const auto section = load<Section>(file.bytes, sizeof(Header) + index * sizeof(Section));
    const std::string_view name = name_of(section);
    const std::string_view bytes =
        file.bytes.substr(std::min<size_t>(section.offset, file.bytes.size()), section.bytes);
    if (name == kWeightsSection && bytes.size() > kPieceBytes) {
      // Reading the model leaves a core idle, and this maps the pages that packing will want.
      contents.settings.expect_intact();
      contents.settings.weights_check =
          std::async(std::launch::async | std::launch::deferred,
                     [=, owner = file.owner] { check_section(bytes, section, prefix); });
    } else {
      check_section(bytes, section, prefix);
    }
    if (name == "model") contents.model = bytes;
    if (name == kWeightsSection) contents.weights = bytes;
    if (name == "precision") contents.settings.fp16 = bytes == "fp16";
    if (name == "timings") contents.settings.timings = bytes;
    if (name == "graphs") graphs = bytes;
    if (name == "model" || name == kWeightsSection) sources += bytes_of(section.checksum);
  }
  // A tool that edits the model may well keep the sections that it does not know.
  if (graphs.starts_with(sources)) contents.settings.graphs = {graphs.substr(sources.size()), file.owner};
  return contents;
}

EngineWriter::EngineWriter(const std::string& path)
    : file_(path, "the engine file"), section_start_(kFirstSection), position_(kFirstSection) {}

void EngineWriter::append(std::string_view bytes) {
  file_.write_at(position_, bytes);
  position_ += bytes.size();
  while (!bytes.empty()) {
    const std::string_view part = bytes.substr(0, kPieceBytes - piece_.size());
    piece_ += part;
    bytes.remove_prefix(part.size());
    if (piece_.size() < kPieceBytes) continue;
    digests_.push_back(digest_of(piece_));
    piece_.clear();
  }
}

size_t EngineWriter::add_weights(const SharedBytes& data) {
  append(std::string(-position_ % kAlignment, '\0'));
  const size_t offset = position_ - section_start_;
  for (size_t done = 0; done < data.bytes.size(); done += kPieceBytes) {
    const std::string_view piece = data.bytes.substr(done, kPieceBytes);
    append(piece);
    release_pages(Tensor::view(DType::U8, {std::ssize(piece)}, piece.data(), {}, data.owner));
  }
  return offset;
}

Digest EngineWriter::end_section(std::string_view name) {
  if (!piece_.empty()) digests_.push_back(digest_of(piece_));
  Section section{
      .offset = section_start_, .bytes = position_ - section_start_, .checksum = combine(digests_)};
  std::ranges::copy(name, section.name.begin());
  table_ += bytes_of(section);
  section_start_ = position_;
  digests_.clear();
  piece_.clear();
  return section.checksum;
}

void EngineWriter::commit(std::string_view model, const EngineSettings& settings) {
  std::string sources(bytes_of(end_section(kWeightsSection)));
  append(model);
  sources += bytes_of(end_section("model"));
  append(settings.fp16 ? "fp16" : "fp32");
  end_section("precision");
  append(settings.timings);
  end_section("timings");
  if (!settings.graphs.bytes.empty()) {
    append(sources);
    append(settings.graphs.bytes);
    end_section("graphs");
  }

  Header header{.version = kVersion,
                .sections = static_cast<uint32_t>(table_.size() / sizeof(Section)),
                .file_bytes = position_};
  std::ranges::copy(kMagic, header.magic.begin());
  std::string front = std::string(bytes_of(header)) + table_;
  front += bytes_of(digest_of(front));
  file_.write_at(0, front);
  file_.commit();
}

}  // namespace unbent
