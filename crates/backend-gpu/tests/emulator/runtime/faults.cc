// Says where a kernel crashed or hung, and ends the process.
#include <dlfcn.h>
#include <signal.h>
#include <sys/syscall.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#include "runtime.h"

static thread_local const Kernel* running;
static struct sigaction previous[NSIG];

static void report(int signal, siginfo_t* info, void* context) {
  if (!running) {
    // The instruction runs again, and faults to the handler that was there before.
    sigaction(signal, &previous[signal], nullptr);
    if (info->si_code <= 0) raise(signal);
    return;
  }
  running->print_position();
  if (signal == SIGSEGV || signal == SIGBUS) fprintf(stderr, "bad address %p", info->si_addr), print_nearest_allocation(info->si_addr);
  if (signal == SIGILL) fputs("a misaligned address, an index outside its array, or a shift by too much", stderr);
  if (signal == SIGFPE) fputs("an integer division by zero", stderr);
  if (signal == SIGXCPU) fputs("the kernel does not end", stderr);
  fputc('\n', stderr);
  const char* instruction = reinterpret_cast<const char*>(static_cast<ucontext_t*>(context)->uc_mcontext.gregs[REG_RIP]);
  if (Dl_info module; dladdr(instruction, &module)) {
    // It prints the source lines, innermost first.
    static char command[4096];
    snprintf(command, sizeof command, "addr2line --inlines --basenames --exe '%s' %tx >&2", module.dli_fname,
             instruction - static_cast<char*>(module.dli_fbase));
    (void)!system(command);
  }
  abort();
}

// Counts the processor time of its thread, so a busy machine does not set it off.
struct Watchdog {
  timer_t timer;

  Watchdog() {
    sigevent event = {.sigev_signo = SIGXCPU, .sigev_notify = SIGEV_THREAD_ID};
    event._sigev_un._tid = syscall(SYS_gettid);
    REQUIRE(timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &timer) == 0);
  }

  ~Watchdog() { timer_delete(timer); }

  void set(time_t seconds) {
    const itimerspec once = {.it_value = {seconds}};
    timer_settime(timer, 0, &once, nullptr);
  }
};

void run_watched(const Grid& grid) {
  static const time_t seconds_max = [] {
    struct sigaction action = {};
    action.sa_sigaction = report, action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    for (int signal : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGXCPU}) sigaction(signal, &action, &previous[signal]);
    return std::stoi(setting("EMULATOR_KERNEL_SECONDS"));
  }();
  static thread_local Watchdog watchdog;
  running = grid.kernel, watchdog.set(seconds_max);
  grid.kernel->run_grid(grid);
  watchdog.set(0), running = nullptr;
}
