#include "redis/options.hpp"

#include <boost/url/parse.hpp>

#include "base/error.hpp"
#include "base/text.hpp"

namespace bloomgate::redis {
namespace {

// Generated passwords hold / and @. Nothing after the host can hold an @, so the last one ends the password.
std::string with_password_encoded(std::string_view url) {
  const std::size_t start = url.find("://");
  const std::size_t end = url.rfind('@');
  if (start == std::string_view::npos || end == std::string_view::npos || end < start) return std::string(url);
  std::string encoded(url.substr(0, start + 3));
  for (const char c : url.substr(start + 3, end - start - 3)) {
    encoded += c == '/' ? "%2F" : c == '@' ? "%40" : std::string(1, c);
  }
  return encoded.append(url.substr(end));
}

}  // namespace

Options Options::parse(std::string_view url) {
  const std::string encoded = with_password_encoded(url);
  const auto parsed = boost::urls::parse_uri(encoded);
  // With an @ after it, the ? may be part of the password.
  if (parsed && parsed->has_query() && encoded.find('@', encoded.find('?')) == std::string::npos) {
    throw SetupError(
        R"(the URL takes no parameters after a ?: the fields of "redis" set timeouts and TLS, and the path the database)");
  }
  if (!parsed || !parsed->has_authority() || parsed->has_query() || parsed->has_fragment()) {
    throw SetupError(
        "expected redis[s]://[[user]:password@]host[:port][/database], with any special characters in the password "
        "percent-encoded (# as %23, ? as %3F, % as %25)");
  }
  Options options;
  options.secure = iequals(parsed->scheme(), "rediss");
  if (!options.secure && !iequals(parsed->scheme(), "redis")) throw SetupError("the scheme must be redis or rediss");

  options.nodes.push_back(net::Endpoint::of_url(parsed->host_address(), parsed->port(), 6379));

  options.user = parsed->user();
  options.password = parsed->password();
  if (!options.user.empty() && !parsed->has_password()) {
    throw SetupError("a colon must come before the password, as in redis://:password@host");
  }

  if (const std::string path = parsed->path(); !path.empty() && path != "/") {
    const auto database = parse_number<int>(std::string_view(path).substr(1));
    if (path.front() != '/' || !database || *database < 0)
      throw SetupError("the path must be a database's number, as in /0");
    options.database = *database;
  }
  return options;
}

}  // namespace bloomgate::redis
