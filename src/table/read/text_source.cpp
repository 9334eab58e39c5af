#include "table/read/text_source.hpp"

#include <iconv.h>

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

constexpr std::array<Signature, 6> binary_formats{
    {{"PK\x03\x04", "a workbook or a zip archive; save the sheet as CSV"},
     {"\xd0\xcf\x11\xe0", "an Excel workbook; save the sheet as CSV"},
     {"\x1f\x8b", "compressed with gzip; decompress it, or pipe it in as \"-\""},
     {"PAR1\x15", "a Parquet file; export it as CSV"},
     {"\x93NUMPY", "a NumPy array; export it as CSV"},
     {"%PDF-", "a PDF document, not a table of text"}}};

/// iconv wants the hyphen in utf8, utf_16 and the like.
std::string iconv_name(const std::string& name) {
  if (!fold(name).starts_with("utf")) return name;
  return "UTF-" + name.substr(std::min(name.find_first_of("1378"), name.size()));
}

}  // namespace

void TextSource::FileCloser::operator()(std::FILE* file) const {
  if (file != stdin) std::fclose(file);
}

void TextSource::ConverterCloser::operator()(void* converter) const {
  iconv_close(static_cast<iconv_t>(converter));
}

TextSource TextSource::from_file(const std::filesystem::path& path, std::string encoding) {
  TextSource source;
  source.encoding_ = std::move(encoding);
  source.name_ = path == "-" ? "standard input" : path.string();
  source.file_.reset(path == "-" ? stdin : std::fopen(source.name_.c_str(), "rb"));
  if (!source.file_) {
    refuse_at(source.name_, "cannot be opened: " + std::generic_category().message(errno));
  }
  return source;
}

TextSource TextSource::from_memory(std::string_view bytes, std::string encoding) {
  TextSource source;
  source.encoding_ = std::move(encoding);
  source.name_ = "text";
  source.memory_ = bytes;
  return source;
}

bool TextSource::append_to(std::string& text) {
  const bool more = read_block();
  if (!std::exchange(started_, true)) choose_encoding();
  const size_t start = text.size();
  if (undecided_ && is_ascii(bytes_)) text += std::exchange(bytes_, {});
  while (!convert(text, more)) {
    if (!undecided_) {
      refuse_at(name_, "is not valid " + encoding_ + " throughout; give its --encoding");
    }
    assumed_windows_1252_ = true;
    open_converter("WINDOWS-1252");
  }
  if (text.find('\0', start) != std::string::npos) {
    refuse_at(name_, "holds zero bytes, so it is not a text file. If it is, give its --encoding");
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
  const size_t count = std::fread(&bytes_[held], 1, block_bytes, file_.get());
  if (std::ferror(file_.get()) != 0) {
    refuse_at(name_, "cannot be read: " + std::generic_category().message(errno));
  }
  bytes_.resize(held + count);
  return count == block_bytes;
}

void TextSource::choose_encoding() {
  for (const auto& [signature, format] : binary_formats) {
    if (bytes_.starts_with(signature)) refuse_at(name_, std::string("is ") + format);
  }
  for (const auto& [mark, encoding] : byte_order_marks) {
    if (!bytes_.starts_with(mark)) continue;
    bytes_.erase(0, mark.size());
    encoding_ = encoding;
    break;
  }
  const bool is_known = !encoding_.empty();
  open_converter(is_known ? encoding_ : "UTF-8");
  undecided_ = !is_known;
}

void TextSource::open_converter(std::string encoding) {
  encoding_ = std::move(encoding);
  undecided_ = false;
  iconv_t converter = iconv_open("UTF-8", iconv_name(encoding_).c_str());
  if (reinterpret_cast<intptr_t>(converter) == -1) {
    refuse_at(name_, "--encoding is " + in_quotes(encoding_) +
                         ", but must be a name such as utf-8, utf-16 or windows-1252");
  }
  converter_.reset(converter);
}

bool TextSource::convert(std::string& text, bool more) {
  char* in = bytes_.data();
  size_t in_left = bytes_.size();
  std::array<char, 16384> block;
  int error = E2BIG;
  while (error == E2BIG) {
    char* out = block.data();
    size_t out_left = block.size();
    const size_t result =
        iconv(static_cast<iconv_t>(converter_.get()), &in, &in_left, &out, &out_left);
    error = result == SIZE_MAX ? errno : 0;
    if (error == 0 && !more) {  // some converters hold a letter back, in case an accent follows
      error = iconv(static_cast<iconv_t>(converter_.get()), nullptr, nullptr, &out, &out_left) ==
                      SIZE_MAX
                  ? errno
                  : 0;
    }
    const std::string_view converted(block.data(), block.size() - out_left);
    undecided_ = undecided_ && is_ascii(converted);
    text += converted;
  }
  bytes_.erase(0, bytes_.size() - in_left);
  const bool cut_character = error == EINVAL && more;
  return error == 0 || cut_character;
}

}  // namespace gvi::detail
