#include "profile.h"

#include "values.h"

namespace unbent::python {
namespace {

nb::list events_of(const Profile& profile) {
  nb::list events;
  for (const KernelEvent& event : profile.events) {
    nb::list sources;
    for (const std::string& source : event.sources) sources.append(to_text(source));
    events.append(nb::make_tuple(to_text(event.kernel), sources, event.start_seconds, event.seconds));
  }
  return events;
}

}  // namespace

void define_profile(nb::module_& module) {
  nb::class_<Profile>(module, "Profile").def(nb::init<>()).def("events", events_of);
}

}  // namespace unbent::python
