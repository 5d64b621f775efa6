#pragma once

#include <algorithm>
#include <chrono>
#include <nlohmann/json.hpp>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "app/config/jsonc.hpp"
#include "base/clock.hpp"
#include "base/error.hpp"

namespace bloomgate::app {

// A place in a config that passed the schema. Reading one that the file leaves out keeps the target's default.
class Field {
 public:
  explicit Field(const Json* value, std::string path = {}) : value_(value), path_(std::move(path)) {}

  explicit operator bool() const { return value_ != nullptr; }
  const std::string& path() const { return path_; }
  bool is_object() const { return value_ != nullptr && value_->is_object(); }
  bool is(std::string_view choice) const { return text() == choice; }
  std::string text() const { return value_ != nullptr ? value_->get<std::string>() : std::string(); }

  // The same object, whose missing members are those of `defaults`, but for the names in `except`. Both must outlive
  // it.
  Field with_defaults(const Field& defaults, std::span<const std::string_view> except = {}) const {
    Field merged = *this;
    merged.defaults_ = &defaults;
    merged.without_default_ = except;
    return merged;
  }

  Field operator[](const std::string& name) const {
    const bool may_inherit = defaults_ != nullptr && std::ranges::count(without_default_, name) == 0;
    if (may_inherit && !value_->contains(name) && (*defaults_)[name]) return (*defaults_)[name];
    return Field(is_object() && value_->contains(name) ? &value_->at(name) : nullptr, field_path(path_, name));
  }

  // A single value counts as a list of one.
  std::vector<Field> items() const {
    if (value_ == nullptr) return {};
    if (!value_->is_array()) return {*this};
    std::vector<Field> items;
    items.reserve(value_->size());
    for (const Json& item : *value_) items.emplace_back(&item, item_path(path_, items.size()));
    return items;
  }

  // Of an object's fields.
  std::vector<std::string> names() const {
    std::vector<std::string> names;
    if (!is_object()) return names;
    for (const auto& field : value_->items()) names.push_back(field.key());
    return names;
  }

  std::vector<std::string> texts() const {
    std::vector<std::string> texts;
    for (const Field& item : items()) texts.push_back(item.text());
    return texts;
  }

  template <class Value>
  void read(Value& target) const {
    if (value_ != nullptr) value_->get_to(target);
  }
  template <class Value>
  void read(std::optional<Value>& target) const {
    if (value_ != nullptr) read(target.emplace());
  }

  void read_bytes(std::size_t& target, std::size_t unit) const {
    if (value_ != nullptr) target = value_->get<std::size_t>() * unit;
  }
  void read_seconds(Duration& target) const { read_duration(target, 1s); }
  void read_milliseconds(Duration& target) const { read_duration(target, 1ms); }
  void read_pairs(std::vector<std::pair<std::string, std::string>>& target) const {
    if (value_ == nullptr) return;
    target.clear();
    for (const auto& [name, value] : value_->items()) target.emplace_back(name, value.get<std::string>());
  }

  // Passes the text to `parser`, and puts this field's path before its SetupError.
  template <class Parser>
  auto parse_with(Parser parser) const {
    try {
      return parser(text());
    } catch (const SetupError& fault) {
      refuse(fault.what());
    }
  }

  [[noreturn]] void refuse(std::string_view fault) const { app::refuse(path_, fault); }

 private:
  void read_duration(Duration& target, Duration unit) const {
    if (value_ != nullptr) target = std::chrono::round<Duration>(value_->get<double>() * unit);
  }

  const Json* value_;
  std::string path_;
  const Field* defaults_ = nullptr;
  std::span<const std::string_view> without_default_;
};

}  // namespace bloomgate::app
