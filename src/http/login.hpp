#pragma once

#include <memory>
#include <string>
#include <vector>

#include "http/message.hpp"

// NTLM, Negotiate and their kind log in a connection, not a request: the origin takes whatever follows on it for the
// same user's (RFC 4559 section 6).
namespace bloomgate::http {

struct OriginLink;

// Whether a request's head, as text, or its fields hold such credentials.
bool starts_login(std::string_view head);
bool starts_login(const Fields& fields);

// Whether the origin says that it will remember this connection's user, whatever the scheme.
bool confirms_login(const Response& response);

// The origin connections that belong to one client connection, and close with it.
struct Login {
  Login();
  ~Login();
  Login(const Login&) = delete;
  Login& operator=(const Login&) = delete;

  std::string forwarded_for;  // a load balancer may send several clients' requests over one connection
  std::vector<std::unique_ptr<OriginLink>> idle;
};

}  // namespace bloomgate::http
