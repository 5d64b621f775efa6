#include "app/commands/measure/key_finder.hpp"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>

#include "app/commands/database_checks.hpp"
#include "gateway/routing/keys.hpp"
#include "postgres/key_text.hpp"

namespace bloomgate::app {
namespace {

using postgres::Source;

constexpr std::size_t kMostBlindGuesses = 200;
constexpr std::size_t kMostPartsToReorder = 3;

// "productId", "product_id" and "Product-ID" are all "productid".
std::string plain(std::string_view name) {
  std::string letters = to_lower(name);
  std::erase_if(letters, [](char c) { return !is_alphanumeric(c); });
  return letters;
}

// The same for a word's singular and its plural.
std::string stem(std::string_view name) {
  std::string word = plain(name);
  word.erase(word.find_last_not_of("se") + 1);
  if (word.ends_with('y')) word.back() = 'i';
  return word;
}

std::string_view after_last_dot(std::string_view name) {
  return name.substr(name.rfind('.') + 1);
}

// The words that may name the table: the last placeholder without its "id", and the segment before it.
std::vector<std::string> table_words(const std::string& path) {
  static const RE2 before_last_placeholder(R"(([^/{}?&=]+)(?:/\{[^}]*\})*(?:/[^/{}]*|/?\?.*)\{([^}]*)\}[^{]*$)");
  static const RE2 last_segment(R"(([^/.?]+)(?:\.\w+)?/?(?:\?.*)?$)");
  static const RE2 key_suffix("(?:id|pk|slug|key|code)$");
  std::string segment;
  std::string placeholder;
  if (!RE2::PartialMatch(path, before_last_placeholder, &segment, &placeholder)) {
    RE2::PartialMatch(path, last_segment, &segment);
  }
  placeholder = plain(placeholder);
  RE2::Replace(&placeholder, key_suffix, "");
  return {stem(segment), stem(placeholder)};
}

// Frameworks put a prefix before a table's name, as in shop_product.
int resemblance(const std::string& table, const std::vector<std::string>& words) {
  const std::string name = stem(after_last_dot(table));
  int best = 0;
  for (const std::string& word : words) {
    if (word.size() > 1) best = std::max(best, name == word ? 2 : name.ends_with(word) ? 1 : 0);
  }
  return best;
}

// "slug", "product_slug" and "products.slug" all name products' slug, and "brand" names its brand_id.
std::string column_named(const postgres::TableInfo& table, const std::string& placeholder) {
  const std::string name = plain(after_last_dot(placeholder));
  for (const std::string& wanted : {name, name + "id"}) {
    const auto found = std::ranges::find(table.columns, wanted, plain);
    if (found != table.columns.end()) return *found;
  }
  for (const std::string& column : table.columns) {
    const std::string ending = plain(column);
    if (!ending.empty() && name.ends_with(ending) &&
        resemblance(table.name, {stem(name.substr(0, name.size() - ending.size()))}) > 0) {
      return column;
    }
  }
  return "";
}

std::string shown(std::string key) {
  std::ranges::replace(key, postgres::kKeySeparator, '/');
  return key;
}

}  // namespace

std::vector<std::string> placeholder_names(const std::string& path) {
  static const RE2 placeholder(R"(\{([^}]*)\})");
  std::vector<std::string> names;
  re2::StringPiece rest(path);
  for (std::string name; RE2::FindAndConsume(&rest, placeholder, &name);) names.push_back(name);
  return names;
}

std::vector<std::string> tables_named_by(postgres::Catalog& catalog, const std::string& path) {
  const std::vector<std::string> words = table_words(path);
  std::vector<std::string> tables = catalog.table_names();
  std::erase_if(tables, [&](const std::string& table) { return resemblance(table, words) == 0; });
  std::stable_partition(tables.begin(), tables.end(),
                        [&](const std::string& table) { return resemblance(table, words) == 2; });
  return tables;
}

KeyFinder::KeyFinder(postgres::Catalog& catalog, OriginClient& origin, gateway::RouteSettings route,
                     std::vector<std::string> queries)
    : catalog_(catalog),
      origin_(origin),
      route_(std::move(route)),
      queries_(std::move(queries)),
      names_(placeholder_names(route_.path)) {
  if (queries_.empty()) queries_.emplace_back();
  Source given = route_.watch.keys.source;
  is_table_given_ = !given.table.empty();
  if (!is_table_given_) {
    for (const std::string& table : tables_named_by(catalog, route_.path)) {
      std::ranges::copy(keys_in(table), std::back_inserter(suggested_));
    }
    return;
  }
  given.table = catalog.table(given.table).name;
  if (!given.columns.empty()) catalog.key_types(given);
  suggested_ = given.columns.empty() ? keys_in(given.table) : std::vector{given};
  if (!suggested_.empty()) return;
  // If the role or a column's type is the cause, these say so.
  catalog.key_types(given);
  for (const auto& columns : catalog.table(given.table).unique_keys) catalog.key_types({given.table, columns});
  throw SetupError(
      fmt::format("{} has no primary key that fits the path: give --column for each placeholder", given.table));
}

std::vector<Source> KeyFinder::keys_in(const std::string& name) {
  const postgres::TableInfo& table = catalog_.table(name);
  std::vector<Source> keys;
  const auto add = [&](const std::vector<std::string>& columns) {
    const Source key{table.name, columns};
    const bool is_new = std::ranges::count(keys, key) == 0;
    if (is_new && std::set(columns.begin(), columns.end()).size() == names_.size() && columns.size() == names_.size() &&
        catalog_.can_be_key(key)) {
      keys.push_back(key);
    }
  };
  std::vector<std::string> named;
  for (const std::string& placeholder : names_) named.push_back(column_named(table, placeholder));
  if (std::ranges::count(named, "") == 0) add(named);
  for (const std::vector<std::string>& unique : table.unique_keys) {
    std::vector<std::string> order = unique;
    do {
      add(order);
      std::ranges::next_permutation(order);
    } while (order != unique && order.size() <= kMostPartsToReorder);
    // As in /brands/{brand}/products/{id}.
    for (const postgres::ForeignKey& parent : table.references) {
      order = parent.from.columns;
      order.insert(order.end(), unique.begin(), unique.end());
      add(order);
    }
  }
  return keys;
}

const std::vector<std::string>& KeyFinder::sample(const Source& source) {
  const auto [place, is_new] = samples_.try_emplace(source);
  if (is_new) place->second = catalog_.varied_keys(source);
  return place->second;
}

OriginRequest KeyFinder::request(std::string_view key) const {
  return request_for(route_, key, queries_.front());
}

bool KeyFinder::is_served(const std::string& key) {
  return origin_.ask(request(key)).is_served();
}

std::optional<Source> KeyFinder::likeliest() const {
  return suggested_.empty() ? std::nullopt : std::optional(suggested_.front());
}

std::optional<Source> KeyFinder::find_served() {
  const auto serves = [this](const std::string& key) { return is_served(key); };
  for (const Source& source : suggested_) {
    if (std::ranges::any_of(sample(source), serves)) return source;
  }
  if (is_table_given_) return std::nullopt;
  std::size_t guesses = 0;
  for (const std::string& table : catalog_.table_names()) {
    for (const Source& source : keys_in(table)) {
      if (origin_.is_down() || ++guesses > kMostBlindGuesses) return std::nullopt;
      if (std::ranges::any_of(catalog_.some_keys(source, 2), serves)) return source;
    }
  }
  return std::nullopt;
}

std::vector<std::string> KeyFinder::served_keys(const Source& source) {
  std::vector<std::string> keys = sample(source);
  std::erase_if(keys, [this](const std::string& key) { return !is_served(key); });
  return keys;
}

std::vector<OriginRequest> KeyFinder::served_requests(const Source& source) {
  std::vector<OriginRequest> requests;
  for (const std::string& key : served_keys(source)) {
    for (const std::string& query : queries_) requests.push_back(request_for(route_, key, query));
  }
  return origin_.served_among(std::move(requests));
}

std::string KeyFinder::describe_refusal() {
  for (const Source& source : suggested_) {
    if (!sample(source).empty()) return origin_.describe_answer(request(sample(source).front()));
  }
  if (!suggested_.empty()) return fmt::format("{} has no rows to ask the origin for", suggested_.front().table);
  return "no table's name resembles it, and the origin serves no table's keys there";
}

std::string KeyFinder::served_key_missing_from(const Source& source, const std::vector<Source>& rivals) {
  const std::vector<postgres::KeyType> types = catalog_.key_types(source);
  for (const Source& rival : rivals) {
    if (rival == source) continue;
    for (const std::string& key : served_keys(rival)) {
      // The gateway leaves keys of another type to the origin.
      const bool has_its_type = std::ranges::equal(gateway::split_key(key), types, postgres::is_canonical);
      if (has_its_type && !catalog_.has_key(source, key)) return key;
    }
  }
  return "";
}

// One part at a time, since an origin may ignore a part.
std::string KeyFinder::served_invented_key(const Source& source) {
  const std::vector<postgres::KeyType> types = catalog_.key_types(source);
  const std::string example = served_keys(source).front();
  const gateway::KeyRules any_text("[A-Za-z0-9_-]+");
  for (std::size_t part = 0; part < types.size(); ++part) {
    for (int style = 0; style < gateway::KeyRules::kStyles; ++style) {
      gateway::Parts parts = gateway::split_key(example);
      const std::optional<std::string> invented = any_text.invent(types[part], style, parts[part]);
      if (!invented) continue;
      parts[part] = *invented;
      std::string key;
      gateway::join_key(parts, key);
      if (is_served(key) && !catalog_.has_key(source, key)) return key;
      // The other styles are for an origin that refuses this one, and may make another origin fail.
      if (origin_.ask(request(key)).response.status == 404) break;
    }
  }
  return "";
}

KeyFinder::Choice KeyFinder::confirm(const Source& served, const Reads& reads) {
  std::vector<Source> rivals = suggested_;
  const std::vector<std::string> readable = catalog_.table_names();
  for (const auto& [table, use] : reads.tables) {
    if (std::ranges::count(readable, table) == 0) continue;
    for (const Source& key : keys_in(table)) {
      if (std::ranges::count(rivals, key) == 0) rivals.push_back(key);
    }
  }
  // A sub-resource may read only the rows that refer to its key.
  const auto is_read = [&](const Source& key) {
    const postgres::TableInfo& table = catalog_.table(key.table);
    const auto is_seen = [&](const std::string& name) { return reads.tables.contains(name); };
    const auto is_child_seen = [&](const postgres::ForeignKey& link) {
      return link.to == key && is_seen(link.from.table);
    };
    return std::ranges::any_of(table.counted_as, is_seen) || std::ranges::any_of(table.referenced_by, is_child_seen);
  };
  std::vector<Source> witnesses = rivals;
  witnesses.push_back(served);

  // Each key that fits, by whether its table is read, whether names suggest it, and the share of it that is served.
  std::multimap<std::tuple<bool, bool, double>, Source, std::greater<>> fitting;
  std::string doubt;
  for (const Source& key : is_table_given_ ? suggested_ : rivals) {
    const auto count = static_cast<double>(served_keys(key).size());
    if (count == 0) continue;
    std::string missing = served_key_missing_from(key, witnesses);
    if (missing.empty()) missing = served_invented_key(key);
    if (missing.empty()) {
      const bool is_suggested = std::ranges::count(suggested_, key) > 0;
      fitting.emplace(std::tuple(is_read(key), is_suggested, count / static_cast<double>(sample(key).size())), key);
    } else if (doubt.empty()) {
      doubt = fmt::format("the origin serves {}, which {} does not have", shown(missing), describe(key));
    }
  }
  if (fitting.empty()) return {.doubt = doubt.empty() ? "no table that it reads has its keys" : doubt};

  const auto& [rank, best] = *fitting.begin();
  const auto& [is_best_read, is_best_suggested, share] = rank;
  if (is_best_suggested) return {best};
  // Without a name to go by, a key must be the only one that fits so well.
  if (!is_best_read) return {.doubt = "no table's name resembles it"};
  if (fitting.count(rank) == 1) return {best};
  return {.doubt =
              fmt::format("its key could be {} or {}", describe(best), describe(std::next(fitting.begin())->second))};
}

}  // namespace bloomgate::app
