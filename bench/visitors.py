"""The requests of browsers, apps and servers, as they reach a shop's API through Cloudflare or an Istio mesh."""

import random
from dataclasses import dataclass

SESSION_COOKIE = "sessionid"
LOGGED_IN_SHARE = 0.1  # of browsers
CAMPAIGN_SHARE = 0.15  # of browsers' requests

_LANGUAGES = {
    "en-US,en;q=0.9": 45,
    "en-GB,en-US;q=0.9,en;q=0.8": 15,
    "en-US,en;q=0.5": 8,
    "en-GB,en;q=0.9": 8,
    "de-DE,de;q=0.9,en-US;q=0.8,en;q=0.7": 8,
    "fr-FR,fr;q=0.9": 6,
    "es-ES,es;q=0.9,en;q=0.8": 6,
    "nl-NL,nl;q=0.9,en-US;q=0.8,en;q=0.7": 4,
}
_COUNTRIES = {"US": 50, "GB": 20, "DE": 10, "FR": 6, "ES": 6, "NL": 4, "CA": 4}
_AXIOS = "application/json, text/plain, */*"
# User-Agent and Accept-Encoding.
_BROWSERS = {
    ("Mozilla/5.0 (Windows NT 10.0; Win64; x64) Chrome/130.0.0.0 Safari/537.36", "gzip, deflate, br, zstd"): 65,
    ("Mozilla/5.0 (iPhone; CPU iPhone OS 17_6 like Mac OS X) Version/17.6 Safari/604.1", "gzip, deflate, br"): 28,
    ("Mozilla/5.0 (X11; Linux x86_64; rv:132.0) Gecko/20100101 Firefox/132.0", "gzip, deflate, br, zstd"): 7,
}
_APPS = (
    {"User-Agent": "okhttp/4.12.0", "Accept-Encoding": "gzip"},
    {
        "Accept": "application/json",
        "Accept-Encoding": "br;q=1.0, gzip;q=0.9, deflate;q=0.8",
        "Accept-Language": "en-US;q=1.0",
        "User-Agent": "Shop/5.2 (iOS 17.6.1) Alamofire/5.9.1",
    },
)
_SERVERS = (
    {"User-Agent": "python-requests/2.32.3", "Accept-Encoding": "gzip, deflate", "Accept": "*/*"},
    {"User-Agent": "Go-http-client/1.1", "Accept-Encoding": "gzip"},
    {"Accept": _AXIOS, "User-Agent": "axios/1.7.7", "Accept-Encoding": "gzip, compress, deflate, br"},
    {"User-Agent": "Java-http-client/21.0.4", "Accept": "application/json"},
)


@dataclass(frozen=True)
class Visit:
    query: str
    headers: dict[str, str]
    user: str = ""  # whom the session cookie names


class Visitors:
    """60 % browsers and 25 % apps, through Cloudflare; 15 % servers, through Istio."""

    def __init__(self, chance: random.Random) -> None:
        self._chance = chance

    def next(self) -> Visit:
        return self._chance.choices([self._browser, self._app, self._server], [60, 25, 15])[0]()

    def _browser(self) -> Visit:
        chance = self._chance
        agent, encodings = chance.choices(list(_BROWSERS), list(_BROWSERS.values()))[0]
        headers = {
            "User-Agent": agent,
            "Accept": chance.choice(["*/*", _AXIOS, "application/json"]),
            "Accept-Encoding": encodings,
            "Accept-Language": self._pick(_LANGUAGES),
            "Referer": f"https://shop.test/search?q={self._token(6)}",
            "Sec-Fetch-Site": "same-origin",
            "Sec-Fetch-Mode": "cors",
            "Sec-Fetch-Dest": "empty",
            "Priority": "u=1, i",
        }
        if "Chrome" in agent:
            headers |= {"sec-ch-ua": '"Chromium";v="130"', "sec-ch-ua-mobile": "?0", "sec-ch-ua-platform": '"Windows"'}
        shares = {
            "_ga": 0.8,
            "_ga_X1Y2Z3": 0.8,
            "_gid": 0.3,
            "_fbp": 0.4,
            "_gcl_au": 0.4,
            "__cf_bm": 0.9,
            "ab_cart": 0.3,
        }
        cookies = {name: self._token(16) for name, share in shares.items() if chance.random() < share}
        if chance.random() < LOGGED_IN_SHARE:
            cookies[SESSION_COOKIE] = self._token(32)
        if cookies:
            headers["Cookie"] = "; ".join(f"{name}={value}" for name, value in cookies.items())
        campaigns = ["utm_source=news&utm_medium=email&utm_campaign=", "gclid=", "fbclid=", "msclkid=", "ref="]
        query = f"?{chance.choice(campaigns)}{self._token(12)}" if chance.random() < CAMPAIGN_SHARE else ""
        return Visit(query, headers | self._cloudflare(), cookies.get(SESSION_COOKIE, ""))

    def _app(self) -> Visit:
        own = {"X-App-Version": f"5.{self._chance.randrange(4)}", "X-App-Install-Id": self._token(32)}
        return Visit("", self._chance.choice(_APPS) | own | self._cloudflare())

    def _server(self) -> Visit:
        mesh = {
            "x-forwarded-proto": "https",
            "x-request-id": self._token(32),
            "x-envoy-attempt-count": "1",
            "x-envoy-expected-rq-timeout-ms": "15000",
            "x-b3-traceid": self._token(32),
            "x-b3-spanid": self._token(16),
            "x-b3-sampled": "0",
            "traceparent": f"00-{self._token(32)}-{self._token(16)}-00",
            "baggage": f"order={self._token(8)}",
        }
        return Visit("", self._chance.choice(_SERVERS) | mesh)

    def _cloudflare(self) -> dict[str, str]:
        address = f"{self._chance.randrange(11, 100)}.{self._chance.randrange(256)}.{self._chance.randrange(256)}.7"
        return {
            "X-Forwarded-For": address,
            "X-Forwarded-Proto": "https",
            "CF-Connecting-IP": address,
            "CF-IPCountry": self._pick(_COUNTRIES),
            "CF-Ray": f"{self._token(16)}-AMS",
            "CF-Visitor": '{"scheme":"https"}',
            "CDN-Loop": "cloudflare; loops=1",
        }

    def _pick(self, weights: dict[str, int]) -> str:
        return self._chance.choices(list(weights), list(weights.values()))[0]

    def _token(self, digits: int) -> str:
        return self._chance.randbytes(digits // 2).hex()
