#include "gateway/request/dry_run.hpp"

namespace bloomgate::gateway {

DryRun::DryRun(Worker& worker, const Match& match, http::Request request, http::Peer peer)
    : Task(worker), RequestDriver(worker), kept_request_(std::move(request)), kept_peer_(std::move(peer)) {
  begin(match, kept_request_, kept_peer_, steady_now());
}

RequestDriver::Progress DryRun::act(const Decision& decision) {
  switch (decision.step) {
    case Step::join_fill:
      facts_.leads_fill = true;
      return Progress::done;
    case Step::begin_fill:
      begin_fill();
      return Progress::done;
    case Step::store_absence:
    case Step::note_existence:
      facts_.has_noted_row = true;
      return Progress::done;
    case Step::learn_not_found:
      if (sends_probes_) return learn_not_found();
      answer(decision);
      return Progress::waiting;
    default:
      answer({decision.step, decision.step == Step::store_row ? Outcome::postgres : Outcome::origin, Reason::filled});
      return Progress::waiting;
  }
}

void DryRun::answer(const Decision& decision) {
  conclude(decision);
  end();
  finish();
}

}  // namespace bloomgate::gateway
