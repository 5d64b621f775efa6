#include "cache/tracking_names.hpp"

#include <algorithm>
#include <array>
#include <vector>

#include "base/text.hpp"

namespace bloomgate::cache {
namespace {

// A final * stands for any ending. Consent and A/B cookies are left out, since pages differ by them.
constexpr auto kCookies = std::to_array<std::string_view>({
    "_ga _ga_* _gid _gat _gat_* _gac_* _dc_gtm_*",                 // Google Analytics
    "__utma __utmb __utmc __utmt __utmv __utmz",                   // its older script
    "_gcl_* __gads __gpi __eoi FPID FPLC FPAU",                    // Google Ads, Tag Manager
    "_fbp _fbc",                                                   // Meta
    "_uetsid _uetvid _uetmsclkid _clck _clsk ai_user ai_session",  // Microsoft
    "_ttp _tt_enable_cookie ttcsid ttcsid_*",                      // TikTok
    "_pin_unauth _epik _derived_epik",                             // Pinterest
    "_scid _scid_r _sctr _rdt_uuid _twclid li_fat_id",             // Snap, Reddit, X, LinkedIn
    "_hj*",                                                        // Hotjar
    "_pk_id* _pk_ses* _pk_ref*",                                   // Matomo
    "__hstc __hssc __hssrc hubspotutk _mkto_trk __kla_id",         // HubSpot, Marketo, Klaviyo
    "ajs_anonymous_id AMP_MKTG_* _sp_id.* _sp_ses.*",              // Segment, Amplitude, Snowplow
    "AMCV_* AMCVS_* s_cc s_sq s_fid s_vi s_ecid",                  // Adobe Analytics
    "_ym_uid _ym_d _ym_isad _ym_visorc",                           // Yandex Metrica
    "_dd_s dtCookie dtPC dtSa dtLatC rxVisitor rxvt",              // Datadog, Dynatrace
    "__qca cto_bundle __stripe_mid __stripe_sid",                  // Quantcast, Criteo, Stripe
    "__cf_bm __cflb __cfruid _cfuvid cf_clearance",                // Cloudflare
    "ak_bmsc bm_sv bm_sz bm_mi _abck",                             // Akamai
    "incap_ses_* visid_incap_* nlbi_*",                            // Imperva
    "AWSALB AWSALBCORS AWSALBTG AWSALBTGCORS AWSELB AWSELBCORS",   // AWS
    "ARRAffinity ARRAffinitySameSite ASLBSA ASLBSACORS",           // Azure
    "ApplicationGatewayAffinity ApplicationGatewayAffinityCORS",   // Azure
    "GCLB GCILB BIGipServer* INGRESSCOOKIE",                       // Google Cloud, F5, ingress-nginx
});

constexpr auto kParameters = std::to_array<std::string_view>({
    "utm_* gclid gclsrc gbraid wbraid dclid gad_source gad_campaignid srsltid _ga _gl",  // Google
    "fbclid igshid igsh",                                                                // Meta
    "msclkid ttclid twclid li_fat_id rdt_cid",  // Microsoft, TikTok, X, LinkedIn, Reddit
    "ScCid epik yclid",                         // Snap, Pinterest, Yandex
    "mc_cid mc_eid _hsenc _hsmi __hstc __hssc __hsfp hsCtaTracking mkt_tok _kx",  // Mailchimp, HubSpot, Marketo,
                                                                                  // Klaviyo
    "mtm_* pk_campaign pk_kwd pk_keyword pk_source pk_medium pk_content pk_cid",  // Matomo
    "s_kwcid ef_id",                                                              // Adobe
});

class NameSet {
 public:
  template <class Lines>
  explicit NameSet(const Lines& lines) {
    for (std::string_view line : lines) {
      while (!line.empty()) names_.push_back(take_until(line, ' '));
    }
    std::ranges::sort(names_);
  }

  // * sorts before letters, digits and _, so a name's prefix comes just before where the name would.
  bool contains(std::string_view name) const {
    const auto at = std::ranges::upper_bound(names_, name);
    const auto covers = [name](std::string_view listed) {
      return listed.ends_with('*') ? name.starts_with(listed.substr(0, listed.size() - 1)) : listed == name;
    };
    return (at != names_.begin() && covers(at[-1])) || (at != names_.end() && covers(*at));
  }

 private:
  std::vector<std::string_view> names_;
};

}  // namespace

bool is_tracking_cookie(std::string_view name) {
  static const NameSet names(kCookies);
  return names.contains(name);
}

bool is_tracking_parameter(std::string_view name) {
  static const NameSet names(kParameters);
  return names.contains(name);
}

}  // namespace bloomgate::cache
