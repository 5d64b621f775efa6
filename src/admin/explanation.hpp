#pragma once

#include "admin/endpoints.hpp"

// The two ends of GET /explain.
namespace bloomgate::admin {

// Throws Refusal.
http::Request request_to_explain(const Call& call);

Json explanation_json(const gateway::Explanation& found);

}  // namespace bloomgate::admin
