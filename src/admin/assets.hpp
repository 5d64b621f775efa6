#pragma once

#include <span>
#include <string_view>

namespace bloomgate::admin {

struct Asset {
  std::string_view path;
  std::string_view content_type;
  std::string_view content;
};

// The status page's files and the OpenAPI document, which are built in. Throws Refusal for another path.
const Asset& asset_at(std::string_view path);

// Those of the status page, which hold no data.
std::span<const Asset> page_files();

}  // namespace bloomgate::admin
