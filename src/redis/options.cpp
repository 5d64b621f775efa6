#include "redis/options.hpp"

#include <boost/url/parse.hpp>

#include "base/error.hpp"
#include "base/text.hpp"

namespace bloomgate::redis {

Options Options::parse(std::string_view url) {
  const auto parsed = boost::urls::parse_uri(url);
  if (!parsed || !parsed->has_authority() || parsed->has_query() || parsed->has_fragment()) {
    throw SetupError(
        "expected redis[s]://[[user]:password@]host[:port][/database], with any special characters in the password "
        "percent-encoded");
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
