#include "crew.h"

#include <pthread.h>

#include "arrays.h"

namespace headrace {
namespace {

// A waiting thread holds the crew too. So a forked child, in which that thread is gone, never destroys a condition
// variable that has waiters, which would hang.
struct CrewHandle {
  std::shared_ptr<Crew> crew = std::make_shared<Crew>();
};

bool take_task(const CrewHandle& handle, double idle_seconds) {
  const std::shared_ptr<Crew> crew = handle.crew;
  WithoutGil released;
  return crew->take_task(idle_seconds);
}

}  // namespace

// No thread waits for the GIL while it holds a crew's mutex, so the quick methods may keep the GIL.
void bind_crew(nb::module_& module) {
  // Users' code may fork in a worker. The child has none of the crew's threads, and its mutex may be locked.
  pthread_atfork(nullptr, nullptr, [] { own_crew = nullptr; });
  nb::class_<CrewHandle>(module, "Crew")
      .def(nb::init<>())
      .def("add_tasks", [](const CrewHandle& handle, size_t tasks, size_t width, size_t limit,
                           size_t spare) { return handle.crew->add_tasks(tasks, width, limit, spare); })
      .def("take_task", take_task)
      .def("stop", [](const CrewHandle& handle) { handle.crew->stop(); })
      .def("share_loops", [](const CrewHandle& handle, bool shares) { own_crew = shares ? handle.crew : nullptr; });
  module.def("helpers_seconds", [] { return std::tuple(counters.helpers_cpu, counters.helpers_wall); });
}

}  // namespace headrace
