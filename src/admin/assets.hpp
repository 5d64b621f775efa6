#pragma once

#include <string_view>

namespace bloomgate::admin {

struct Asset {
  std::string_view path;
  std::string_view content_type;
  std::string_view content;
};

// The status page's files and the OpenAPI document, which are built in. Throws Refusal for another path.
const Asset& asset_at(std::string_view path);

}  // namespace bloomgate::admin
