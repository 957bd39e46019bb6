// Lets a loader's idle threads help with each other's loops over rows, without ever taking the GIL.
// One thread can thus plan a whole batch in Python, and all threads do its native work.
#pragma once

#include <algorithm>
#include <condition_variable>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>

#include "counters.h"
#include "mapped.h"

namespace headrace {

// Thrown out of a loop whose crew has stopped.
struct Stopped {};

// The rows of one loop. Each thread that works on it takes a few at a time, in order.
class Loop {
 public:
  using Work = std::function<void(Loop&)>;

  Loop(size_t rows, size_t threads, const std::atomic<bool>& is_stopped, const Work& work)
      : rows_(rows), threads_(threads), is_stopped_(is_stopped), work_(work) {}

  // Calls body(first, end) for the stretches that this thread gets. It numbers the rows of a failure from `first`.
  template <class Body>
  void for_each_stretch(Body&& body) {
    while (has_rows_left()) {
      // Stretches shrink towards the end, so that the threads finish together.
      const size_t left = rows_ - std::min(rows_, next_.load(std::memory_order_relaxed));
      const size_t length = threads_ == 1 ? rows_ : std::max<size_t>(1, left / (4 * threads_));
      const size_t first = next_.fetch_add(length, std::memory_order_relaxed);
      if (first >= rows_) return;
      try {
        body(first, std::min(first + length, rows_));
      } catch (RowFailure& failure) {
        failure.row += first;
        return fail(failure.row);
      }
    }
  }

  // Calls body(row) for the rows that this thread gets. They may lie in a mapped file.
  template <class Body>
  void for_each_row(Body&& body) {
    for_each_stretch([&](size_t first, size_t end) {
      for_each_mapped_row(end - first, [&](size_t index) {
        if (is_stopped_.load(std::memory_order_relaxed)) throw Stopped();
        body(first + index);
      });
    });
  }

  bool has_rows_left() const { return next_.load(std::memory_order_relaxed) < rows_; }
  // Does this thread's share. What it throws is kept for `rethrow`.
  void work() noexcept;
  // Call it once all threads have left. Of several bad rows it blames the first, as one thread would.
  void rethrow() const;

 private:
  friend class Crew;
  void fail(size_t row);

  const size_t rows_, threads_;
  const std::atomic<bool>& is_stopped_;
  const Work& work_;
  std::atomic<size_t> next_{0};

  std::mutex failure_mutex_;
  std::exception_ptr failure_;
  size_t failed_row_ = SIZE_MAX;

  // The crew's mutex guards these.
  size_t helpers_ = 0;
  Counters helpers_counters_{};
  std::condition_variable helpers_left_;
};

// Counts a loader's threads and its waiting tasks. The tasks themselves are Python's.
class Crew {
 public:
  // Adds tasks that can keep `width` threads busy, and returns how many new threads the caller must start.
  // At most `limit` threads work on loops at once, and `spare` more may exist.
  size_t add_tasks(size_t tasks, size_t width, size_t limit, size_t spare);
  // Helps with loops until there is a task to take. False tells the thread to end: it was idle, or the crew stopped.
  bool take_task(double idle_seconds);
  // Loops throw `Stopped` at their next row.
  void stop();
  // Works on the loop, with any idle threads, until all its rows are done.
  void run(size_t rows, const Loop::Work& work);

 private:
  Loop* loop_to_help_with() const;
  void help(Loop& loop, std::unique_lock<std::mutex>& lock);

  std::mutex mutex_;
  std::condition_variable has_work_;
  std::vector<Loop*> loops_;  // The oldest first, as the consumer needs its batch first.
  size_t tasks_ = 0, threads_ = 0, threads_in_loops_ = 0, limit_ = 1;
  std::atomic<bool> is_stopped_{false};
};

// The crew that this thread shares its loops with, if any.
inline thread_local std::shared_ptr<Crew> own_crew;

// Runs `work` in this thread, and in each idle one of its crew. Call it without the GIL.
void share_loop(size_t rows, const Loop::Work& work);

// The same for a body that needs no state of its own in each thread.
template <class Body>
void share_rows(size_t rows, Body&& body) {
  share_loop(rows, [&](Loop& loop) { loop.for_each_row(body); });
}

}  // namespace headrace
