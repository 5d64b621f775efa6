#pragma once

#include <string>
#include <string_view>

namespace bloomgate {

// Text with a malformed escape is returned as it is.
std::string percent_decoded(std::string_view text);

}  // namespace bloomgate
