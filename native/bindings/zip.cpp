// Members cross to Python as rows of a table, whose columns _storage/zip_directory.py names.
#include "zip.h"

#include "arrays.h"

namespace headrace {
namespace {

enum Column { kOffset, kPackedSize, kSize, kChecksum, kMethod, kFlags, kIsLink, kNameChecksum, kColumns };
using Table = nb::ndarray<const int64_t, nb::shape<-1, kColumns>, nb::c_contig, nb::device::cpu>;

void append_row(std::vector<int64_t>& table, const zip::Member& member) {
  table.insert(table.end(), {member.offset, member.packed_size, member.size, member.checksum, member.method,
                             member.flags, member.is_link, member.name_checksum});
}

zip::Member member_in(const Table& table, size_t row) {
  const int64_t* cells = table.data() + row * kColumns;
  return {
      .offset = cells[kOffset],
      .packed_size = cells[kPackedSize],
      .size = cells[kSize],
      .checksum = cells[kChecksum],
      .method = cells[kMethod],
      .flags = cells[kFlags],
      .is_link = bool(cells[kIsLink]),
      .name_checksum = cells[kNameChecksum],
      .name = {},
      .is_name_utf8 = false,
  };
}

auto zip_directory(Input tail, int64_t tail_start) {
  const zip::Directory found = zip::find_directory(bytes_of(tail), tail_start);
  return std::tuple(found.start, found.size, found.count, found.prefix);
}

nb::tuple zip_members(Input entries, int64_t start, int64_t count, int64_t prefix) {
  const Bytes bytes = bytes_of(entries);
  std::vector<int64_t> table;
  nb::list names;
  for (const zip::Member& member : zip::list_members(bytes, {start, int64_t(bytes.size()), count, prefix})) {
    append_row(table, member);
    names.append(nb::make_tuple(nb::bytes(member.name.data(), member.name.size()), member.is_name_utf8));
  }
  return nb::make_tuple(to_numpy(std::move(table)), names);
}

void require_readable_members(Table table) {
  for_each_row(table.shape(0), [&](size_t row) { zip::require_readable(member_in(table, row)); });
}

void unzip(Blobs::Arrays framed_arrays, Table table, OutputBlobs::Arrays output_arrays) {
  const Blobs framed(framed_arrays);
  const OutputBlobs into(output_arrays);
  require_rows(framed.size(), into.size());
  require_rows(table.shape(0), into.size());
  share_rows_without_gil(into.size(), [&](size_t row) { zip::unpack(framed[row], member_in(table, row), into[row]); });
}

std::string_view array_name(const zip::Member& member) {
  const std::string_view name = as_text(member.name);
  return name.ends_with(".npy") ? name.substr(0, name.size() - 4) : name;
}

std::string array_names(std::span<const zip::Member> members) {
  constexpr size_t kShownNames = 20, kShownLetters = 100;
  std::string names;
  for (const zip::Member& member : members.first(std::min(members.size(), kShownNames))) {
    names += names.empty() ? "'" : ", '";
    names += array_name(member).substr(0, kShownLetters);
    names += "'";
  }
  return "[" + names + (members.size() > kShownNames ? ", ...]" : "]");
}

zip::Member array_in(Bytes npz, const std::optional<std::string>& key) {
  const zip::Directory directory = zip::find_directory(npz, 0);
  const auto members = zip::list_members(npz.subspan(directory.start, directory.size), directory);
  if (!key && members.size() == 1) return members[0];
  if (!key) throw BadData("the .npz holds the arrays " + array_names(members) + ". Choose one with DecodeNpy(key)");
  for (auto member = members.rbegin(); member != members.rend(); ++member)  // The last counts, as for NumPy.
    if (array_name(*member) == *key) return *member;
  throw BadData("the .npz has no array '" + *key + "', but only " + array_names(members));
}

// For each .npz file, the member that holds this array, or its only one.
auto npz_members(Blobs::Arrays arrays, std::optional<std::string> key) {
  const Blobs files(arrays);
  std::vector<int64_t> table;
  for_each_row_without_gil(files.size(), [&](size_t row) {
    const zip::Member member = array_in(files[row], key);
    zip::require_readable(member);
    append_row(table, member);
  });
  return to_numpy(std::move(table));
}

}  // namespace

void bind_zip(nb::module_& module) {
  module.def("zip_directory", zip_directory);
  module.def("zip_members", zip_members);
  module.def("require_readable_members", require_readable_members);
  module.def("unzip", unzip);
  module.def("npz_members", npz_members, nb::arg(), nb::arg().none());
}

}  // namespace headrace
