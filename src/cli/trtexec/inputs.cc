#include "cli/trtexec/inputs.h"

#include <charconv>

#include "base/check.h"

namespace unbent::cli {
namespace {

/// The shapes that each profile runs, a line for each.
constexpr const char* kProfilesKey = "unbent.trtexec.profiles";
constexpr const char* kFormatsKey = "unbent.trtexec.inputIOFormats";

int to_index(const std::string& text) {
  int index = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), index);
  if (error != std::errc() || *end != '\0' || index < 0)
    fail("--profile: expected an index, found '{}'", text);
  return index;
}

std::string property(const Session& session, const char* key,
                     const std::map<std::string, std::string>& given) {
  for (const auto* properties : {&given, &session.metadata().properties}) {
    if (properties->contains(key)) return properties->at(key);
  }
  return "";
}

}  // namespace

TrtexecInputs::TrtexecInputs(const TrtexecArguments& arguments) : arguments_(arguments) {
  int index = 0;
  for (const auto& [flag, text] : arguments.profile_flags) {
    if (flag == "--profile") {
      index = to_index(text);
      if (!profiles_.try_emplace(index).second) fail("--profile: profile {} is given twice", index);
    } else if (!text.empty()) {
      std::string& shapes = profiles_[index][flag];
      shapes += shapes.empty() ? text : ',' + text;
    }
  }
  for (index = 0; index < std::ssize(profiles_); ++index) {
    if (profiles_[index].empty())
      fail("--profile: expected --minShapes, --optShapes or --maxShapes for profile {}", index);
  }
}

std::map<std::string, std::string> TrtexecInputs::engine_properties() const {
  std::map<std::string, std::string> properties;
  if (!arguments_.input_formats.empty()) properties[kFormatsKey] = arguments_.input_formats;
  for (const auto& [index, profile] : profiles_) {
    const char* flag = profile.contains("--optShapes")   ? "--optShapes"
                       : profile.contains("--maxShapes") ? "--maxShapes"
                                                         : "--minShapes";
    properties[kProfilesKey] += (index == 0 ? "" : "\n") + profile.at(flag);
  }
  return properties;
}

std::vector<std::string> TrtexecInputs::shapes_to_tune() const {
  std::vector<std::string> all;
  for (const auto& [index, profile] : profiles_) {
    for (const auto& [flag, shapes] : profile) all.push_back(shapes);
  }
  return all;
}

FeedFlags TrtexecInputs::shapes_to_run(const Session& session) const {
  const std::vector<std::string> profiles = split(property(session, kProfilesKey, engine_properties()), '\n');
  if (arguments_.use_profile >= std::ssize(profiles))
    fail("--useProfile: expected at most {}, found {}", profiles.size() - 1, arguments_.use_profile);
  std::vector<std::string> shapes = arguments_.shapes;
  shapes.insert(shapes.begin(), profiles[arguments_.use_profile]);
  return {{}, shapes};
}

std::vector<IoFormat> TrtexecInputs::formats(const Session& session) const {
  std::vector<IoFormat> given = parse_io_formats(property(session, kFormatsKey, engine_properties()));
  const size_t count = session.inputs().size();
  if (given.size() > 1 && given.size() != count)
    fail("--inputIOFormats: expected 1 format, or {} for the model's inputs, found {}", count, given.size());
  given.resize(count, given.empty() ? IoFormat() : given.front());
  return given;
}

void TrtexecInputs::expect_fit(const Session& session) const {
  for (const std::string& shapes : shapes_to_tune()) FeedFlags({}, {shapes}).shaped_inputs(session);
  formats(session);
}

Feed TrtexecInputs::feed(const Session& session) const {
  const FeedFlags shapes = shapes_to_run(session);
  const std::vector<ValueInfo> inputs = shapes.shaped_inputs(session).inputs;
  std::vector<IoFormat> stored = formats(session);
  stored.resize(inputs.size());
  Feed feed;
  for (const auto& [name, path] : arguments_.input_files()) {
    const size_t index = index_of(inputs, name, "input");
    feed[name] = stored[index].read(path, inputs[index]);
  }
  return shapes.read_or_invent(session, std::move(feed));
}

}  // namespace unbent::cli
