#include "app/commands/openapi.hpp"

#include <fmt/core.h>
#include <re2/re2.h>
#include <yaml-cpp/yaml.h>

#include <boost/url/encode.hpp>
#include <boost/url/rfc/unreserved_chars.hpp>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/error.hpp"

namespace bloomgate::app {
namespace {

using Json = nlohmann::json;

constexpr std::size_t kMostBytes = std::size_t{64} << 20;
constexpr std::size_t kMostQueries = 8;

// Scalars become text. Aliases can make a small file endless, hence the limits.
Json from_yaml(const YAML::Node& node, std::size_t& nodes_left, int depth = 0) {
  constexpr int kDeepest = 200;
  if (nodes_left-- == 0 || depth > kDeepest) throw SetupError("it is too large, or nested too deeply");
  if (node.IsScalar()) return node.Scalar();
  Json value = node.IsMap() ? Json::object() : Json();
  for (const auto& item : node) {
    if (node.IsSequence()) {
      value.push_back(from_yaml(item, nodes_left, depth + 1));
    } else if (Json member = from_yaml(item.second, nodes_left, depth + 1); item.first.Scalar() != "<<") {
      value[item.first.Scalar()] = std::move(member);
    } else if (member.is_object()) {
      for (const auto& [name, merged] : member.items()) value.emplace(name, merged);
    }
  }
  return value;
}

Json parse_document(const std::string& text) {
  if (Json json = Json::parse(text, nullptr, false); !json.is_discarded()) return json;
  try {
    std::size_t nodes_left = 2'000'000;
    return from_yaml(YAML::Load(text), nodes_left);
  } catch (const YAML::Exception& fault) {
    throw SetupError(fmt::format("it is neither JSON nor YAML: line {}: {}", fault.mark.line + 1, fault.msg));
  }
}

class Description {
 public:
  explicit Description(const std::string& text) : document_(parse_document(text)) {}

  std::vector<ApiPath> paths() const {
    const Json& items = at(document_, "paths");
    if (!items.is_object()) throw SetupError(R"(it has no "paths", so it is no OpenAPI description)");
    std::vector<ApiPath> paths;
    for (const auto& [path, item] : items.items()) {
      if (!path.starts_with('/')) continue;
      const Json& get = at(item, "get");
      ApiPath& found = paths.emplace_back(ApiPath{.path = base_path(get, item) + path, .has_get = get.is_object()});
      add_queries(found, {&at(item, "parameters"), &at(get, "parameters")});
    }
    return paths;
  }

 private:
  // Follows references within the document.
  const Json& resolved(const Json& value) const {
    constexpr int kMostReferences = 16;
    const Json* target = &value;
    for (int i = 0; i < kMostReferences && target->contains("$ref"); ++i) {
      const std::string reference = text_of(target->at("$ref"));
      if (!reference.starts_with("#/"))
        throw SetupError(fmt::format("it refers to another file, {}: bundle it", reference));
      try {
        target = &document_.at(Json::json_pointer(reference.substr(1)));
      } catch (const Json::exception&) {
        throw SetupError(fmt::format("it refers to {}, which it does not have", reference));
      }
    }
    return *target;
  }

  // Null if there is no such member.
  const Json& at(const Json& parent, const std::string& name) const {
    static const Json none;
    const Json& object = resolved(parent);
    return object.contains(name) ? resolved(object.at(name)) : none;
  }

  // A list's first item stands for it.
  static std::string text_of(const Json& value) {
    const Json& one = value.is_array() && !value.empty() ? value.front() : value;
    return one.is_string() ? one.get<std::string>() : one.is_number() || one.is_boolean() ? one.dump() : "";
  }

  std::string base_path(const Json& operation, const Json& item) const {
    static const RE2 scheme_and_host("^(?:[^/]*:)?//[^/]*");
    std::string base = text_of(at(document_, "basePath"));
    for (const Json* owner : {&document_, &item, &operation}) {
      const Json& servers = at(*owner, "servers");
      if (!servers.is_array() || servers.empty()) continue;
      base = text_of(at(servers.front(), "url"));
      for (const auto& [name, variable] : at(servers.front(), "variables").items()) {
        const std::string placeholder = "{" + name + "}";
        if (const auto place = base.find(placeholder); place != std::string::npos) {
          base.replace(place, placeholder.size(), text_of(at(variable, "default")));
        }
      }
    }
    RE2::Replace(&base, scheme_and_host, "");
    base.erase(base.find_last_not_of('/') + 1);
    return base.starts_with('/') ? base : "";
  }

  std::vector<std::string> example_values(const Json& parameter) const {
    const Json& schema = at(parameter, "schema");
    std::vector<std::string> values;
    const auto add = [&](const Json& value) {
      const std::string text = boost::urls::encode(text_of(value), boost::urls::unreserved_chars);
      if (!text.empty() && std::ranges::count(values, text) == 0) values.push_back(text);
    };
    for (const Json& example : at(parameter, "examples")) add(at(example, "value"));
    for (const Json* owner : {&parameter, &schema, &at(parameter, "items"), &at(schema, "items")}) {
      add(at(*owner, "example"));
      for (const Json& value : at(*owner, "enum")) add(value);
      if (text_of(at(*owner, "type")) == "boolean") add(true);
    }
    return values;
  }

  // An optional parameter, such as ?include=reviews, may make the origin read further tables.
  void add_queries(ApiPath& path, std::initializer_list<const Json*> lists) const {
    std::string required;
    std::vector<std::string> optional;
    for (const Json* list : lists) {
      for (const Json& parameter : *list) {
        if (text_of(at(parameter, "in")) != "query") continue;
        const std::string name = boost::urls::encode(text_of(at(parameter, "name")), boost::urls::unreserved_chars);
        path.parameters.push_back(name);
        const std::vector<std::string> values = example_values(parameter);
        if (text_of(at(parameter, "required")) == "true") {
          required += fmt::format("&{}={}", name, values.empty() ? "1" : values.front());
        } else {
          for (const std::string& value : values) optional.push_back(fmt::format("&{}={}", name, value));
        }
      }
    }
    optional.insert(optional.begin(), "");
    optional.resize(std::min(optional.size(), kMostQueries));
    for (const std::string& extra : optional) path.queries.push_back((required + extra).erase(0, 1));
  }

  Json document_;
};

std::string read_file(const std::string& name) {
  std::ifstream file(name, std::ios::binary);
  if (!file || std::filesystem::is_directory(name)) throw SetupError(fmt::format("the file {} cannot be read", name));
  std::string text;
  for (std::array<char, 1 << 16> block{}; file.read(block.data(), block.size()).gcount() > 0;) {
    text.append(block.data(), static_cast<std::size_t>(file.gcount()));
    if (text.size() > kMostBytes) throw SetupError("the file is larger than 64 MB");
  }
  return text;
}

}  // namespace

std::vector<ApiPath> parse_openapi(const std::string& text) {
  return Description(text).paths();
}

std::vector<ApiPath> load_openapi(const std::string& place, const http::Origin& origin, const std::string& host,
                                  const Headers& login) try {
  static const RE2 url("(?i)(https?://[^/?#]*)(?:/?([!-\"$-~]*))(?:#.*)?");
  std::string server_url;
  std::string rest;
  if (!RE2::FullMatch(place, url, &server_url, &rest)) return parse_openapi(read_file(place));
  const http::Origin server = http::Origin::parse(server_url);
  const OriginClient client({.origins = {server}}, server == origin ? host : "", server == origin ? login : Headers{});
  const OriginAnswer answer = client.send({.target = "/" + rest});
  if (!answer.failure.empty()) throw SetupError(answer.failure);
  if (!answer.is_served()) throw SetupError(fmt::format("the server answers {}", answer.response.status));
  return parse_openapi(answer.body);
} catch (const SetupError& fault) {
  throw SetupError(fmt::format("--openapi: {}", fault.what()));
}

}  // namespace bloomgate::app
