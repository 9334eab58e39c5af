#include "table/io/archive.hpp"

#include <zlib.h>

#include <array>
#include <bit>
#include <cstring>
#include <fstream>
#include <iomanip>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "table/io/json.hpp"

namespace gvi::detail {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors is little-endian");

using nlohmann::json;

// Keys are sorted, so the checksum's eight digits always follow this.
constexpr std::string_view opening = R"({"__metadata__":{"checksum":")";
constexpr std::size_t checksum_end = 8 + opening.size() + 8;

bool opens_like_archive(std::string_view bytes) {
  return bytes.size() >= checksum_end && bytes.substr(8).starts_with(opening);
}

bool opens_like_safetensors(std::string_view bytes) {
  return bytes.size() > 8 && bytes.substr(8).starts_with(R"({"__metadata__":{)");
}

std::string checksum_of(std::string_view bytes) {
  return text(std::hex, std::setw(8), std::setfill('0'), crc32(bytes.substr(checksum_end)));
}

StoredTensor read_tensor(const json& entry, std::string_view data, std::uint64_t& unclaimed) {
  StoredTensor tensor{
      .dtype = entry.at("dtype"), .shape = whole_field(entry, "shape"), .bytes = {}};
  const std::array<std::uint64_t, 2> range = whole_field(entry, "data_offsets");
  double size = tensor.dtype == "F64" ? 8 : 4;
  bool valid = (tensor.dtype == "F64" || tensor.dtype == "F32") && tensor.shape.size() <= 8;
  for (const std::int64_t length : tensor.shape) {
    valid = valid && length >= 0 && length < (1LL << 32U);
    size *= static_cast<double>(length);
  }
  if (!valid || range[0] > range[1] || range[1] > data.size() || range[1] - range[0] > unclaimed ||
      static_cast<double>(range[1] - range[0]) != size) {
    refuse("a tensor's size and place do not agree");
  }
  unclaimed -= range[1] - range[0];
  tensor.bytes = data.substr(range[0], range[1] - range[0]);
  return tensor;
}

}  // namespace

std::uint32_t crc32(std::string_view bytes, std::uint32_t crc) {
  // zlib takes a null pointer, which an empty view may have, as a request to start again.
  if (bytes.empty()) return crc;
  return crc32_z(crc, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

void seal_archive(std::string& bytes) {
  if (opens_like_archive(bytes)) bytes.replace(checksum_end - 8, 8, checksum_of(bytes));
}

std::string encode_archive(const Archive& archive, std::string_view kind) {
  json header = {{"__metadata__",
                  {{"checksum", "00000000"},
                   {"description", archive.description},
                   {"format", text("gvi-", kind)},
                   {"version", std::to_string(archive.version)}}}};
  std::string data;
  for (const auto& [name, tensor] : archive.tensors) {
    header[name] = {{"dtype", tensor.dtype},
                    {"shape", tensor.shape},
                    {"data_offsets", {data.size(), data.size() + tensor.bytes.size()}}};
    data += tensor.bytes;
  }
  std::string head = header.dump();
  head.resize((head.size() + 7) / 8 * 8, ' ');
  const auto length = std::bit_cast<std::array<char, 8>>(std::uint64_t{head.size()});
  std::string bytes = std::string(length.data(), length.size()) + head + data;
  seal_archive(bytes);
  return bytes;
}

Archive decode_archive(std::string_view bytes, std::string_view kind, std::string_view source) {
  if (!opens_like_archive(bytes)) {
    if (opens_like_safetensors(bytes) &&
        bytes.find(R"("format":"gvi-)") != std::string_view::npos) {
      refuse(source,
             " was rewritten by another program, so its checksum is void; use the file that gvi "
             "wrote");
    }
    refuse(source, " is not a gvi ", kind, " file");
  }
  std::uint64_t length = 0;
  std::memcpy(&length, bytes.data(), sizeof length);
  if (length > bytes.size() - 8 || bytes.substr(checksum_end - 8, 8) != checksum_of(bytes)) {
    refuse(source,
           " is truncated or altered: its checksum does not match, as when it was rewritten by "
           "another program");
  }
  try {
    const json header = json::parse(bytes.substr(8, length));
    const json& metadata = header.at("__metadata__");
    const std::string format = metadata.at("format");
    const std::string version = metadata.at("version");
    if (format != text("gvi-", kind)) refuse("it is a ", format, " file");
    Archive archive{.description = metadata.at("description"), .tensors = {}};
    while (version != std::to_string(archive.version)) {
      if (++archive.version > newest_format_version) {
        refuse("its format version is ", version, " and this gvi reads up to ",
               newest_format_version, "; a newer gvi wrote it");
      }
    }
    const std::string_view data = bytes.substr(8 + length);
    std::uint64_t unclaimed = data.size();
    for (const auto& item : header.items()) {
      if (item.key() != "__metadata__")
        archive.tensors[item.key()] = read_tensor(item.value(), data, unclaimed);
    }
    if (unclaimed != 0) refuse("its header is altered: some bytes belong to no tensor");
    return archive;
  } catch (const json::exception& error) {
    refuse(source, " cannot be read as a gvi ", kind, ": its header is altered (", error.what(),
           ")");
  } catch (const std::invalid_argument& error) {
    refuse(source, " cannot be read as a gvi ", kind, ": ", error.what());
  }
}

Archive read_archive(const std::filesystem::path& path, std::string_view kind) {
  std::ifstream file(path, std::ios::binary);
  if (!file) refuse("cannot open ", path.string(), ": ", std::generic_category().message(errno));
  // A foreign file may be huge, so it is refused on its first bytes.
  std::string bytes;
  std::string chunk(65536, '\0');
  const auto may_be_ours = [&] {
    return opens_like_archive(bytes) ||
           (opens_like_safetensors(bytes) && bytes.size() < (1U << 24U));
  };
  while (file && (bytes.empty() || may_be_ours())) {
    file.read(chunk.data(), std::ssize(chunk));
    bytes.append(chunk, 0, file.gcount());
  }
  return decode_archive(bytes, kind, path.string());
}

}  // namespace gvi::detail
