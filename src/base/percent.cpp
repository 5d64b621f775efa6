#include "base/percent.hpp"

#include <boost/url/pct_string_view.hpp>

namespace bloomgate {

std::string percent_decoded(std::string_view text) {
  const auto encoded = boost::urls::make_pct_string_view(text);
  return encoded ? encoded->decode() : std::string(text);
}

}  // namespace bloomgate
