#include "admin/assets.hpp"

#include <array>

#include "admin/call.hpp"

namespace bloomgate::admin {
namespace {

constexpr auto kAssets = std::to_array<Asset>({
    {
        "/openapi.json",
        "application/json",
#include "embedded/openapi.json.inc"
    },
    {
        "/",
        "text/html; charset=utf-8",
#include "embedded/index.html.inc"
    },
    {
        "/page/style.css",
        "text/css; charset=utf-8",
#include "embedded/style.css.inc"
    },
    {
        "/page/main.js",
        "text/javascript; charset=utf-8",
#include "embedded/main.js.inc"
    },
    {
        "/page/format.js",
        "text/javascript; charset=utf-8",
#include "embedded/format.js.inc"
    },
    {
        "/page/traffic.js",
        "text/javascript; charset=utf-8",
#include "embedded/traffic.js.inc"
    },
    {
        "/page/routes.js",
        "text/javascript; charset=utf-8",
#include "embedded/routes.js.inc"
    },
    {
        "/page/actions.js",
        "text/javascript; charset=utf-8",
#include "embedded/actions.js.inc"
    },
    {
        "/page/explain.js",
        "text/javascript; charset=utf-8",
#include "embedded/explain.js.inc"
    },
    {
        "/page/curl.js",
        "text/javascript; charset=utf-8",
#include "embedded/curl.js.inc"
    },
    {
        "/page/icon.svg",
        "image/svg+xml",
#include "embedded/icon.svg.inc"
    },
});

}  // namespace

std::span<const Asset> page_files() {
  return std::span(kAssets).subspan(1);
}

const Asset& asset_at(std::string_view path) {
  for (const Asset& asset : kAssets) {
    if (asset.path == path) return asset;
  }
  throw Refusal(404, "no such file");
}

}  // namespace bloomgate::admin
