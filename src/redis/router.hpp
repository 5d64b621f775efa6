#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "redis/context.hpp"

namespace bloomgate::redis {

// Finds the server for a command. There is one kind for each topology.
class Router {
 public:
  virtual ~Router() = default;

  // `command` is encoded. Not to be called before problem() has a value.
  virtual void send(std::string_view key, std::string_view command, Callback done) = 0;
  virtual bool is_available(std::string_view key) const = 0;

  // Empty while all is well, and nothing while an attempt to connect has yet to show which.
  virtual std::optional<std::string> problem() const = 0;

  // One of its links went up or down.
  virtual void on_change() {}
};

std::unique_ptr<Router> make_sentinel_router(Context& context);
std::unique_ptr<Router> make_cluster_router(Context& context);

}  // namespace bloomgate::redis
