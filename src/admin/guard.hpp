#pragma once

#include <string_view>

#include "http/message.hpp"

namespace bloomgate::admin {

enum class Access {
  open,  // reveals nothing, so it needs no token
  guarded,
};

// Throws Refusal unless the request may go on. Without a token, only this machine may ask, and not on behalf of a
// web page from elsewhere: that would arrive with a foreign Origin, or with a foreign Host after DNS rebinding.
void admit(const http::Request& request, std::string_view token, Access access);

// "[::1]:80" gives "::1".
std::string_view host_name(std::string_view host_and_port);

}  // namespace bloomgate::admin
