// The part of driver.cc that counts the memory accesses of each warp.
//
// Note [Requests]
// g++ compiles the kernels without optimisation, and calls __asan_load4_noabort and its like before
// every access. They are defined here, so the address sanitizer itself is not involved.
//
// A request is one instruction executed by the active threads of one warp. Threads run here one
// after another, so their accesses must be matched. Two accesses belong to one request if they come
// from the same instruction in the same iteration of every loop around it:
//
//   for (int i = 0; i < 2; ++i)        thread 0:  i = 0   i = 1
//     if (i >= thread) load(...);      thread 1:          i = 1     two requests, of 1 and 2 threads
//
// After each launch the driver prints these lines, with totals over the blocks that it ran:
//   access ARRAY STORE WIDTH REQUESTS THREADS BYTES COST BEST         for each instruction
//   moved ARRAY SECTORS                                               for each global array
//   blocks COUNT
// ARRAY is the index of an argument, or -1 for shared memory. counts.py explains the rest.
#include <algorithm>
#include <map>
#include <unordered_map>
#include <vector>

namespace counter {

constexpr int kWarp = 32, kSector = 32, kBanks = 32, kBankBytes = 4, kMostThreads = 1024;

struct Region {
  uintptr_t start, bytes;
  int argument;  // -1 for shared memory
  uint64_t moved;
};
std::vector<Region> regions;

struct Instruction {
  int region, store, width;
  uint64_t requests, threads, bytes, cost, best;
};
std::map<std::pair<uintptr_t, int>, Instruction> instructions;  // by code address and region

struct Request {
  uint64_t key;
  Instruction* instruction;
  uint32_t active;
  uintptr_t addresses[kWarp];
};
std::vector<Request> requests;  // of the current warp
std::unordered_map<uint64_t, size_t> request_by_key;
size_t expected;  // A thread mostly repeats the requests of the previous thread, in their order.

// One iteration of a loop, or the kernel's body. `key` is a hash of all enclosing iterations.
struct Scope {
  uint64_t key, inner_loop, inner_iteration;
};
std::vector<Scope> scopes[kMostThreads];
int thread;

// The sectors that the current block touched: (region, 2 * sector + whether it was a store).
std::vector<std::pair<int, uintptr_t>> touched;

uint64_t mix(uint64_t key, uint64_t value) {
  key = (key ^ value) * 0x9e3779b97f4a7c15;
  return (key ^ key >> 29) + 1;
}

// Collects the distinct addresses of `lanes` threads from `first` on, in order, and counts them.
int distinct(const Request& request, int first, int lanes, uintptr_t* addresses) {
  int count = 0;
  for (int lane = first; lane < first + lanes; ++lane)
    if (request.active >> lane & 1) addresses[count++] = request.addresses[lane];
  std::sort(addresses, addresses + count);
  return std::unique(addresses, addresses + count) - addresses;
}

// Accesses are aligned to their width, so each lies within one sector.
void count_sectors(const Request& request, Instruction& total) {
  uintptr_t addresses[kWarp];
  int count = distinct(request, 0, kWarp, addresses);
  for (int k = 0; k < count; ++k) {
    if (k && addresses[k] / kSector == addresses[k - 1] / kSector) continue;
    touched.push_back({total.region, addresses[k] / kSector * 2 + total.store});
    ++total.cost;
  }
  total.bytes += count * total.width;
  total.best += (count * total.width + kSector - 1) / kSector;
}

// A pass reads one word from each bank, for any number of threads. A warp is served whole if its
// accesses have up to 4 bytes, by halves if they have 8, and by quarters if they have 16.
void count_passes(const Request& request, Instruction& total) {
  int words = std::max(total.width / kBankBytes, 1), lanes = kWarp / words;
  for (int first = 0; first < kWarp; first += lanes) {
    uintptr_t addresses[kWarp];
    int count = distinct(request, first, lanes, addresses), per_bank[kBanks] = {};
    for (int k = 0; k < count; ++k) {
      uintptr_t word = addresses[k] / kBankBytes;
      if (k && word == addresses[k - 1] / kBankBytes) continue;
      for (int part = 0; part < words; ++part) ++per_bank[(word + part) % kBanks];
    }
    total.bytes += count * total.width;
    total.cost += *std::max_element(per_bank, per_bank + kBanks);
    total.best += count > 0;
  }
}

void end_warp() {
  for (const Request& request : requests) {
    Instruction& total = *request.instruction;
    ++total.requests;
    total.threads += __builtin_popcount(request.active);
    (regions[total.region].argument < 0 ? count_passes : count_sectors)(request, total);
  }
  requests.clear();
  request_by_key.clear();
}

void record(uintptr_t code, uintptr_t address, int width, bool store) {
  int region = 0, count = regions.size(), lane = thread % kWarp;
  while (region < count && address - regions[region].start >= regions[region].bytes) ++region;
  if (region == count) return;  // a thread's own variable
  const Scope& scope = scopes[thread].back();
  // A thread repeats a key only by calling a function twice. It then joins a further request.
  for (uint64_t key = mix(mix(scope.key, code), region);; key = mix(key, 1)) {
    if (expected >= requests.size() || requests[expected].key != key) {
      expected = request_by_key.try_emplace(key, requests.size()).first->second;
      if (expected == requests.size()) {
        Instruction first = {region, store, width};
        requests.push_back({key, &instructions.try_emplace({code, region}, first).first->second});
      }
    }
    Request& request = requests[expected++];
    if (request.active >> lane & 1) continue;
    request.active |= 1u << lane;
    request.addresses[lane] = address;
    return;
  }
}

void watch(int argument, char* data, size_t bytes) {
  regions.push_back({(uintptr_t)data, bytes, argument});
}

// Called whenever a thread starts, or resumes after a barrier.
void enter_thread(int next) {
  if (next / kWarp != thread / kWarp) end_warp();
  thread = next;
  expected = 0;
  if (scopes[thread].empty()) scopes[thread].push_back({});
}

void end_block() {
  end_warp();
  std::sort(touched.begin(), touched.end());
  touched.erase(std::unique(touched.begin(), touched.end()), touched.end());
  for (auto [region, sector] : touched) ++regions[region].moved;
  touched.clear();
  for (auto& stack : scopes) stack.clear();
}

void end_launch(uint64_t blocks) {
  for (const auto& [place, total] : instructions) {
    printf("access %d %d %d", regions[total.region].argument, total.store, total.width);
    for (uint64_t n : {total.requests, total.threads, total.bytes, total.cost, total.best})
      printf(" %" PRIu64, n);
    puts("");
  }
  for (const Region& region : regions)
    if (region.moved) printf("moved %d %" PRIu64 "\n", region.argument, region.moved);
  printf("blocks %" PRIu64 "\n", blocks);
  instructions.clear();
  regions.clear();
}

// What the kernels call. counting.py adds the first three to their source.
extern "C" {

void* watch_shared(void* data, size_t bytes) {
  for (const Region& region : regions)
    if (region.start == (uintptr_t)data) return data;
  regions.push_back({(uintptr_t)data, bytes, -1});
  return data;
}

void begin_iteration(int loop) {
  Scope& outer = scopes[thread].back();
  outer.inner_iteration = outer.inner_loop == loop ? outer.inner_iteration + 1 : 0;
  outer.inner_loop = loop;
  scopes[thread].push_back({mix(mix(outer.key, loop), outer.inner_iteration)});
}

void end_iteration() { scopes[thread].pop_back(); }

#define CALLER (uintptr_t) __builtin_return_address(0)
#define HOOKS(width)                                                                       \
  void __asan_load##width##_noabort(uintptr_t at) { record(CALLER, at, width, false); }    \
  void __asan_store##width##_noabort(uintptr_t at) { record(CALLER, at, width, true); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)

// A device moves a larger value, such as a double4, in several instructions.
void record_parts(uintptr_t code, uintptr_t at, size_t bytes, bool store) {
  size_t width = std::min<size_t>(bytes & -bytes, 16);
  for (size_t k = 0; k < bytes / width; ++k) record(code + k, at + k * width, width, store);
}
void __asan_loadN_noabort(uintptr_t at, size_t bytes) { record_parts(CALLER, at, bytes, false); }
void __asan_storeN_noabort(uintptr_t at, size_t bytes) { record_parts(CALLER, at, bytes, true); }
void __asan_handle_no_return() {}
void __asan_before_dynamic_init(const char*) {}
void __asan_after_dynamic_init() {}

}  // extern "C"
}  // namespace counter
