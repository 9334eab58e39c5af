#pragma once

#include <deque>
#include <mutex>

#include "base/error.hpp"
#include "gvi/models/catalogue.hpp"

namespace gvi::detail {

/// A name that the catalogue lacks.
struct UnknownName : std::invalid_argument {
  UnknownName(std::string_view kind, const std::string& name, const std::vector<Choice>& known);
  std::string piece;  // such as `loss "cauchy:2"`
};

/// NAME, of NAME or NAME:PARAMETER.
inline std::string name_in(const std::string& text) { return text.substr(0, text.find(':')); }

/// The number that `text` gives for `choice`: its own, the default, or 0 if it takes none.
double parameter_in(std::string_view kind, const std::string& text, const Choice& choice);

/// Throws unless `usage` is a name that settings and command lines can carry.
void check_usage(std::string_view kind, const std::string& usage);

/// An entry, and the number to make it with.
template <class Item>
struct Found {
  const Item& entry;
  double parameter;

  auto make(const auto&... arguments) const { return entry.make(arguments..., parameter); }
};

/// The catalogue's entries of one kind. Entries are never removed, and threads may share it.
template <class Item>
class Registry {
 public:
  Registry(std::string_view kind, std::deque<Item> built_in)
      : kind_(kind), items_(std::move(built_in)) {}

  void add(Item item) {
    check_usage(kind_, item.usage);
    if (!item.make) refuse(kind_, " \"", item.usage, "\" has nothing to make it");
    const std::scoped_lock lock(mutex_);
    if (named(item.usage) != nullptr)
      refuse("there is already a ", kind_, " named \"", name_in(item.usage), '"');
    items_.push_back(std::move(item));
  }

  /// `text` is NAME or NAME:PARAMETER.
  Found<Item> find(const std::string& text) const {
    std::unique_lock lock(mutex_);
    const Item* item = named(text);
    lock.unlock();
    if (item == nullptr) throw UnknownName(kind_, text, choices());
    return {*item, parameter_in(kind_, text, choice_of(*item))};
  }

  std::vector<Choice> choices() const {
    const std::scoped_lock lock(mutex_);
    std::vector<Choice> all;
    all.reserve(items_.size());
    for (const Item& item : items_) all.push_back(choice_of(item));
    return all;
  }

 private:
  static Choice choice_of(const Item& item) {
    return {item.usage, item.help, item.default_parameter};
  }

  const Item* named(const std::string& text) const {
    for (const Item& item : items_) {
      if (name_in(item.usage) == name_in(text)) return &item;
    }
    return nullptr;
  }

  std::string_view kind_;
  std::deque<Item> items_;
  mutable std::mutex mutex_;
};

/// Throws unless `text` is one of `words`. Returns its position.
std::size_t one_of(std::string_view what, const std::string& text,
                   const std::vector<std::string>& words);

}  // namespace gvi::detail
