#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

/// The safetensors container of model files and checkpoints. docs/model-format.md specifies it.
namespace gvi::detail {

/// The version that this gvi writes. It reads all the older ones too.
constexpr int newest_format_version = 3;

struct StoredTensor {
  std::string dtype;  // F32 or F64
  std::vector<std::int64_t> shape;
  std::string bytes;
};

struct Archive {
  std::string description;  // JSON
  std::map<std::string, StoredTensor> tensors;
  int version = 1;
};

/// `kind` is "model" or "checkpoint".
std::string encode_archive(const Archive& archive, std::string_view kind);

/// Throws std::invalid_argument, naming `source`, unless `bytes` is a whole archive of this kind.
Archive decode_archive(std::string_view bytes, std::string_view kind, std::string_view source);

Archive read_archive(const std::filesystem::path& path, std::string_view kind);

/// Rewrites the checksum of an encoded archive, if it has a place for one.
void seal_archive(std::string& bytes);

/// The CRC-32 of zlib, continued from `crc`.
std::uint32_t crc32(std::string_view bytes, std::uint32_t crc = 0);

}  // namespace gvi::detail
