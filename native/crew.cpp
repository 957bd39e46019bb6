#include "crew.h"

#include <time.h>

#include <utility>

namespace headrace {
namespace {

struct Clocks {
  double cpu = seconds(CLOCK_THREAD_CPUTIME_ID), wall = seconds(CLOCK_MONOTONIC);

  static double seconds(clockid_t clock) {
    timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
  }
};

}  // namespace

void Loop::work() noexcept {
  try {
    work_(*this);
  } catch (...) {
    fail(rows_);
  }
}

void Loop::fail(size_t row) {
  // Earlier rows are all taken already, and their threads finish them.
  next_.store(rows_, std::memory_order_relaxed);
  const std::lock_guard lock(failure_mutex_);
  if (row >= failed_row_) return;
  failed_row_ = row;
  failure_ = std::current_exception();
}

void Loop::rethrow() const {
  if (failure_) std::rethrow_exception(failure_);
}

size_t Crew::add_tasks(size_t tasks, size_t width, size_t limit, size_t spare) {
  std::unique_lock lock(mutex_);
  tasks_ += tasks;
  limit_ = limit;
  const size_t room = limit + spare - std::min(threads_, limit + spare);
  const size_t new_threads = std::min(std::max(tasks, width), room);
  threads_ += new_threads;
  lock.unlock();
  for (size_t task = 0; task < tasks; ++task) has_work_.notify_one();
  return new_threads;
}

bool Crew::take_task(double idle_seconds) {
  std::unique_lock lock(mutex_);
  const auto has_something_to_do = [&] { return tasks_ || is_stopped_ || loop_to_help_with(); };
  while (has_work_.wait_for(lock, std::chrono::duration<double>(idle_seconds), has_something_to_do)) {
    if (Loop* loop = loop_to_help_with()) {
      help(*loop, lock);
    } else if (tasks_) {
      --tasks_;
      return true;
    } else if (is_stopped_) {
      break;
    }
  }
  --threads_;
  return false;
}

void Crew::stop() {
  {
    const std::lock_guard lock(mutex_);
    is_stopped_ = true;
  }
  has_work_.notify_all();
}

Loop* Crew::loop_to_help_with() const {
  if (threads_in_loops_ >= limit_) return nullptr;
  const auto found = std::ranges::find_if(loops_, &Loop::has_rows_left);
  return found == loops_.end() ? nullptr : *found;
}

void Crew::help(Loop& loop, std::unique_lock<std::mutex>& lock) {
  ++loop.helpers_;
  ++threads_in_loops_;
  lock.unlock();
  // Each helper wakes two more. A short loop is over before many have woken for nothing.
  has_work_.notify_one();
  has_work_.notify_one();

  const Counters before = std::exchange(counters, {});
  const Clocks start;
  loop.work();
  const Clocks end;
  Counters spent = std::exchange(counters, before);
  spent.helpers_cpu = end.cpu - start.cpu;
  spent.helpers_wall = end.wall - start.wall;

  lock.lock();
  loop.helpers_counters_.add(spent);
  --threads_in_loops_;
  // With the lock held, as the loop ends its life when its owner wakes.
  if (--loop.helpers_ == 0) loop.helpers_left_.notify_one();
}

void Crew::run(size_t rows, const Loop::Work& work) {
  const Clocks start;
  std::unique_lock lock(mutex_);
  Loop loop(rows, limit_, is_stopped_, work);
  loops_.push_back(&loop);
  ++threads_in_loops_;
  lock.unlock();
  if (rows > 1) has_work_.notify_one();

  loop.work();
  const Clocks done;

  lock.lock();
  std::erase(loops_, &loop);
  --threads_in_loops_;
  loop.helpers_left_.wait(lock, [&] { return loop.helpers_ == 0; });
  lock.unlock();

  const Clocks end;
  counters.add(loop.helpers_counters_);
  counters.helpers_wall -= end.wall - done.wall;  // Waiting for them is no work of its own.
  counters.shared_cpu += end.cpu - start.cpu + loop.helpers_counters_.helpers_cpu;
  counters.shared_wall += done.wall - start.wall + loop.helpers_counters_.helpers_wall;
  loop.rethrow();
}

void share_loop(size_t rows, const Loop::Work& work) {
  if (own_crew) return own_crew->run(rows, work);
  static const std::atomic<bool> never_stopped{false};
  Loop loop(rows, 1, never_stopped, work);
  loop.work();
  loop.rethrow();
}

}  // namespace headrace
