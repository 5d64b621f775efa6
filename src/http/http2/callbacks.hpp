#pragma once

#include "http/http2/connection.hpp"

namespace bloomgate::http {

// Sets nghttp2 up, and turns its C callbacks into calls of the connection.
struct Http2Connection::Callbacks {
  static nghttp2_session* make_session(Http2Connection& connection);

 private:
  static void install(nghttp2_session_callbacks* callbacks);
};

}  // namespace bloomgate::http
