// Stands between pyhip and the CPU library. It spoils one chosen call, and counts the objects that are alive.
// The test appends a FORWARD line for each call. Any other symbol is found in the library that this one links.
#include <dlfcn.h>
#include <signal.h>
#include <string.h>

#include <atomic>

extern "C" {
// Calls count it down, and the one that reaches 0 is spoilt.
std::atomic<long> proxy_countdown;
// What that call returns, having done nothing. With 0 it does its work, and Ctrl-C arrives meanwhile.
int proxy_status;
// Only the calls that it names, each between spaces, are counted.
const char* proxy_only = "";
const char* proxy_spoilt;
std::atomic<long> proxy_alive;
}

// On x86-64 any call of the runtime can be passed on as this many words.
#define PARAMETERS long a, long b, long c, long d, long e, long f, long g, long h, long i, long j, long k
#define FORWARD(symbol, objects_made)                                                                 \
  bool symbol##_was_called;                                                                           \
  extern "C" int symbol(PARAMETERS) {                                                                 \
    static const auto real = reinterpret_cast<int (*)(PARAMETERS)>(dlsym(RTLD_NEXT, #symbol));        \
    symbol##_was_called = true;                                                                       \
    const bool chosen = strstr(proxy_only, " " #symbol " ") && !--proxy_countdown;                    \
    if (chosen) proxy_spoilt = #symbol;                                                               \
    if (chosen && proxy_status) return proxy_status;                                                  \
    const int status = real(a, b, c, d, e, f, g, h, i, j, k);                                         \
    if (!status) proxy_alive += objects_made;                                                         \
    if (chosen) raise(SIGINT);                                                                        \
    return status;                                                                                    \
  }
