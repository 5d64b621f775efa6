#include "cache/negotiation.hpp"

#include <utility>

#include "cache/assemble.hpp"

namespace bloomgate::cache {
namespace {

struct Choice {
  std::string_view name;
  double weight = 1;
  bool has_parameters = false;  // other than the weight
};

Choice take_choice(std::string_view& list) {
  std::string_view member = take_until(list, ',');
  Choice choice{trim(take_until(member, ';'))};
  while (!member.empty()) {
    const std::string_view parameter = trim(take_until(member, ';'));
    if (istarts_with(parameter, "q=")) {
      choice.weight = parse_number<double>(parameter.substr(2)).value_or(0);
    } else {
      choice.has_parameters = true;
    }
  }
  return choice;
}

// APIs put versions and options in vendor types and parameters, and answer them with a plain Content-Type. So only an
// Accept made of everyday types says no more than which it prefers.
bool is_everyday(const Choice& choice) {
  if (iequals(choice.name, "application/signed-exchange")) return true;  // Chrome's, with a parameter
  return !choice.has_parameters && (istarts_with(choice.name, "image/") ||
                                    is_one_of(choice.name, {"*/*", "application/json", "text/plain", "text/html",
                                                            "application/xhtml+xml", "application/xml", "text/xml",
                                                            "text/json", "text/javascript", "application/*+json"}));
}

// Empty unless all are everyday types.
std::string_view first_choice(std::string_view accept) {
  Choice best{.weight = 0};
  while (!accept.empty()) {
    const Choice choice = take_choice(accept);
    if (!is_everyday(choice)) return {};
    if (choice.weight > best.weight) best = choice;
  }
  return best.name;
}

template <class Visit>
void for_each_coding(const http::Fields& fields, Visit visit) {
  for (const http::Field& field : fields) {
    if (!iequals(field.name, "accept-encoding")) continue;
    for (std::string_view list = field.value; !list.empty();) visit(take_choice(list));
  }
}

bool accepts_coding(std::string_view coding, const http::Fields& fields) {
  std::optional<double> named;
  double others = 0;
  for_each_coding(fields, [&](const Choice& choice) {
    if (!named && iequals(choice.name, coding)) named = choice.weight;
    if (choice.name == "*") others = choice.weight;
  });
  return named.value_or(others) > 0;
}

}  // namespace

void append_without_spaces(std::string& out, std::string_view list) {
  if (list.find_first_of(" \t") == std::string_view::npos || list.find('"') != std::string_view::npos) {
    out += list;
    return;
  }
  while (!list.empty()) {
    const std::size_t end = std::min(list.size(), list.find_first_of(",;"));
    out.append(trim(list.substr(0, end))).append(list.substr(end, 1));
    list.remove_prefix(std::min(list.size(), end + 1));
  }
}

void append_accept(std::string& out, const http::Fields& fields) {
  bool has_any = false;
  for (const http::Field& field : fields) {
    if (!iequals(field.name, "accept")) continue;
    if (std::exchange(has_any, true) || field.value.empty()) out += ',';
    append_without_spaces(out, field.value);
  }
  if (!has_any) out += kAnyType;
}

bool suits_accept(std::string_view fetched_for, std::string_view content_type, const http::Fields& fields) {
  thread_local std::string accept;
  accept.clear();
  append_accept(accept, fields);
  if (accept == fetched_for) return true;
  const std::string_view type = trim(take_until(content_type, ';'));
  return !type.empty() && iequals(first_choice(accept), type) && !first_choice(fetched_for).empty();
}

bool suits_accept_encoding(std::string_view content_encoding, const http::Fields& fields) {
  while (!content_encoding.empty()) {
    if (!accepts_coding(trim(take_until(content_encoding, ',')), fields)) return false;
  }
  return true;
}

std::optional<Coding> preferred_coding(const http::Fields& fields) {
  std::array<std::optional<double>, kCodings.size()> named;
  double others = 0;
  double identity = 0;
  for_each_coding(fields, [&](const Choice& choice) {
    for (const Coding coding : kCodings) {
      if (!named[index_of(coding)] && iequals(choice.name, name_of(coding))) named[index_of(coding)] = choice.weight;
    }
    if (choice.name == "*") others = choice.weight;
    if (iequals(choice.name, "identity")) identity = choice.weight;
  });
  std::optional<Coding> best;
  double most = 0;
  for (const Coding coding : kCodings) {
    // A client that writes * may never have heard of the newer two.
    const double weight = named[index_of(coding)].value_or(coding == Coding::gzip ? others : 0);
    if (weight > most && weight >= identity) {
      best = coding;
      most = weight;
    }
  }
  return best;
}

void append_preferences(std::string& out, const http::Fields& fields) {
  append_accept(out, fields);
  out += '\n';
  for (const std::string_view coding : {"gzip", "br", "zstd", "deflate"}) {
    out += accepts_coding(coding, fields) ? 'y' : 'n';
  }
}

}  // namespace bloomgate::cache
