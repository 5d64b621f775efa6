#pragma once

#include <string_view>

// Cookies and query parameters that analytics, advertising, CDNs and load balancers set for their own use. None tells
// an application who its user is. Names are compared exactly, as servers do.
namespace bloomgate::cache {

bool is_tracking_cookie(std::string_view name);
bool is_tracking_parameter(std::string_view name);

}  // namespace bloomgate::cache
