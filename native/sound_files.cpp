#include "sound_files.h"

#include <cstdlib>

#include "crc32c.h"
#include "keyed.h"

namespace headrace {
namespace {

constexpr size_t kFirstSlots = 1 << 12, kTables = 16;

// A hash set that only grows, and has no lock, so that a fork cannot hang. When a table is three quarters full, another
// of twice its size follows, and nothing is moved.
struct Table {
  std::atomic<uint64_t*> slots;  // 0 is empty.
  std::atomic<size_t> claimed;
};
Table tables[kTables];

std::atomic_ref<uint64_t> slot_of(uint64_t* slots, size_t table, uint64_t place) {
  return std::atomic_ref(slots[place % (kFirstSlots << table)]);
}

// Null if there is no memory for them.
uint64_t* slots_of(size_t table) {
  uint64_t* known = tables[table].slots;
  if (known) return known;
  auto* fresh = static_cast<uint64_t*>(std::calloc(kFirstSlots << table, sizeof(uint64_t)));
  if (tables[table].slots.compare_exchange_strong(known, fresh)) return fresh;
  std::free(fresh);
  return known;
}

}  // namespace

uint64_t identity_of(Bytes file) { return uint64_t(file.size() + 1) << 32 | masked_crc32c(file); }

bool is_known_as_sound(uint64_t identity) {
  for (size_t table = 0; table < kTables; ++table) {
    uint64_t* const slots = tables[table].slots;
    for (uint64_t place = mix(identity); slots; ++place) {
      const uint64_t found = slot_of(slots, table, place);
      if (found == identity) return true;
      if (!found) break;
    }
  }
  return false;
}

void remember_as_sound(uint64_t identity) {
  for (size_t table = 0; table < kTables; ++table) {
    if (tables[table].claimed++ >= (kFirstSlots << table) / 4 * 3) continue;
    uint64_t* const slots = slots_of(table);
    for (uint64_t place = mix(identity), empty = 0; slots; ++place, empty = 0)
      if (slot_of(slots, table, place).compare_exchange_strong(empty, identity)) break;
    return;
  }
}

}  // namespace headrace
