#include "table/read/text_source.hpp"

#include <iconv.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <system_error>
#include <utility>

#include "table/cell/text.hpp"

namespace gvi::detail {
namespace {

using namespace std::string_view_literals;
using Signature = std::pair<std::string_view, const char*>;

constexpr size_t block_bytes = size_t{1} << 18U;

constexpr std::array<Signature, 5> byte_order_marks{{{"\xef\xbb\xbf", "UTF-8"},
                                                     {"\xff\xfe\0\0"sv, "UTF-32LE"},
                                                     {"\0\0\xfe\xff"sv, "UTF-32BE"},
                                                     {"\xff\xfe", "UTF-16LE"},
                                                     {"\xfe\xff", "UTF-16BE"}}};

constexpr std::array<Signature, 7> binary_formats{
    {{"PK\x03\x04", "a workbook or a zip archive; save the sheet as CSV"},
     {"\xd0\xcf\x11\xe0", "an Excel workbook; save the sheet as CSV"},
     {"\xfd\x37zXZ", "compressed with xz; decompress it"},
     {"\x28\xb5\x2f\xfd", "compressed with zstd; decompress it"},
     {"PAR1\x15", "a Parquet file; export it as CSV"},
     {"\x93NUMPY", "a NumPy array; export it as CSV"},
     {"%PDF-", "a PDF document, not a table of text"}}};

/// iconv wants the hyphen in utf8, utf_16 and the like.
std::string iconv_name(const std::string& name) {
  if (!fold(name).starts_with("utf")) return name;
  return "UTF-" + name.substr(std::min(name.find_first_of("1378"), name.size()));
}

}  // namespace

TextSource::TextSource(std::string name, const std::string& encoding)
    : name_(std::move(name)), encoding_(encoding.empty() ? "UTF-8" : iconv_name(encoding)) {}

TextSource TextSource::from_file(const std::filesystem::path& path, const std::string& encoding) {
  TextSource source(path == "-" ? "standard input" : path.string(), encoding);
  gzFile file = path == "-" ? gzdopen(dup(STDIN_FILENO), "rb") : gzopen(path.c_str(), "rb");
  if (file == nullptr)
    refuse_at(source.name_, "cannot be opened: " + std::generic_category().message(errno));
  source.file_.reset(file, gzclose);
  return source;
}

TextSource TextSource::from_memory(std::string_view bytes, const std::string& encoding) {
  TextSource source("text", encoding);
  source.memory_ = bytes;
  return source;
}

bool TextSource::append_to(std::string& text) {
  const bool more = read_block();
  if (!converter_) open_converter();
  const size_t start = text.size();
  if (encoding_ == "UTF-8" && is_ascii(bytes_)) text += std::exchange(bytes_, {});
  if (!convert(text, more)) {
    fault_ = "is not valid " + encoding_ +
             "; save the file as UTF-8, or give its --encoding, such as windows-1252";
  }
  if (const size_t zero = text.find('\0', start); zero != std::string::npos) {
    text.resize(zero);
    fault_ = "holds zero bytes, so this is not a text file. If it is, give its --encoding";
  }
  return more;
}

bool TextSource::read_block() {
  if (!file_) {
    const std::string_view block = memory_.substr(0, block_bytes);
    bytes_ += block;
    memory_.remove_prefix(block.size());
    return !memory_.empty();
  }
  const size_t held = bytes_.size();
  bytes_.resize(held + block_bytes);
  const size_t count = gzfread(&bytes_[held], 1, block_bytes, file_.get());
  int error = Z_OK;
  gzerror(file_.get(), &error);
  if (error == Z_ERRNO)
    refuse_at(name_, "cannot be read: " + std::generic_category().message(errno));
  if (error != Z_OK) refuse_at(name_, "is a gzip file that is damaged or cut short");
  bytes_.resize(held + count);
  return count == block_bytes;
}

void TextSource::open_converter() {
  for (const auto& [signature, format] : binary_formats) {
    if (bytes_.starts_with(signature)) refuse_at(name_, std::string("is ") + format);
  }
  for (const auto& [mark, encoding] : byte_order_marks) {
    if (!bytes_.starts_with(mark)) continue;
    bytes_.erase(0, mark.size());
    encoding_ = encoding;
    break;
  }
  iconv_t converter = iconv_open("UTF-8", encoding_.c_str());
  if (reinterpret_cast<intptr_t>(converter) == -1) {
    refuse_at(name_, "--encoding is " + in_quotes(encoding_) +
                         ", but must be a name such as utf-8, utf-16 or windows-1252");
  }
  converter_.reset(converter, iconv_close);
}

bool TextSource::convert(std::string& text, bool more) {
  char* in = bytes_.data();
  size_t in_left = bytes_.size();
  const auto run = [&](char** from) {
    std::array<char, 16384> block;
    char* out = block.data();
    size_t room = block.size();
    const size_t result =
        iconv(static_cast<iconv_t>(converter_.get()), from, &in_left, &out, &room);
    const int error = result == SIZE_MAX ? errno : 0;
    text.append(block.data(), out);
    return error;
  };
  int error = E2BIG;
  while (error == E2BIG) error = run(&in);
  if (error == 0 && !more) error = run(nullptr);  // a letter may be held back for an accent
  bytes_.erase(0, bytes_.size() - in_left);
  const bool cut_character = error == EINVAL && more;
  return error == 0 || cut_character;
}

}  // namespace gvi::detail
