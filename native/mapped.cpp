#include "mapped.h"

#include <cerrno>
#include <csetjmp>
#include <csignal>

namespace headrace {
namespace {

thread_local sigjmp_buf* volatile escape = nullptr;
struct sigaction previous_action;

#ifdef __SANITIZE_THREAD__
constexpr int kRestoresMask = 1;  // ThreadSanitizer blocks all signals in a handler, whatever its flags.
#else
constexpr int kRestoresMask = 0;
#endif

void on_bus_error(int number, siginfo_t* info, void* context) {
  if (escape) siglongjmp(*escape, 1);
  if (previous_action.sa_flags & SA_SIGINFO) return previous_action.sa_sigaction(number, info, context);
  sigaction(number, &previous_action, nullptr);
  raise(number);
}

}  // namespace

void install_mapping_guard() {
  struct sigaction action = {};
  action.sa_sigaction = on_bus_error;
  // SA_NODEFER leaves the signal unblocked, so the jump need not restore the mask with a system call.
  action.sa_flags = SA_SIGINFO | SA_NODEFER;
  sigaction(SIGBUS, &action, &previous_action);
}

void read_mapped(void (*read)(void*), void* context) {
  struct Disarm {
    ~Disarm() { escape = nullptr; }
  } disarm;
  sigjmp_buf landing;
  if (sigsetjmp(landing, kRestoresMask))
    throw IoFailure(EIO, "the file was truncated, or its storage failed, while it was being read");
  escape = &landing;
  read(context);
}

}  // namespace headrace
