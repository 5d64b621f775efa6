"""Kinds of traffic: each makes a list of request targets."""

import random
from collections.abc import Callable

from bench.shop import Shop

Traffic = Callable[[Shop, int], list[str]]

OTHER = "/other"
HOT_BYTES = 64 << 20  # the hot products fit in every cache

CURL_HEADERS = {"Accept": "*/*"}
BROWSER_HEADERS = {
    "Connection": "keep-alive",
    "sec-ch-ua": '"Chromium";v="130", "Not?A_Brand";v="99"',
    "sec-ch-ua-mobile": "?0",
    "sec-ch-ua-platform": '"Linux"',
    "Upgrade-Insecure-Requests": "1",
    "User-Agent": "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/130.0 Safari/537.36",
    "Accept": "text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,*/*;q=0.8",
    "Sec-Fetch-Site": "same-origin",
    "Sec-Fetch-Mode": "navigate",
    "Sec-Fetch-User": "?1",
    "Sec-Fetch-Dest": "document",
    "Accept-Encoding": "gzip, deflate, br, zstd",
    "Accept-Language": "en-GB,en;q=0.9",
    "Priority": "u=0, i",
    # Debian's LuaJIT hashes a long string by its ends and a few random places. Unless the end varies, wrk now and then
    # takes minutes to start.
    "Referer": "https://shop.test/search?q=enamel+teapot&sort=price&page=2&session={n}",
}


def hot_set(shop: Shop) -> list[str]:
    return [f"/products/{key}" for key in shop.keys[: min(1000, HOT_BYTES // (shop.padding + 1))]]


def absent(shop: Shop, count: int) -> list[str]:
    return [f"/products/{shop.kind.absent()}" for _ in range(count)]


def hot(shop: Shop, count: int) -> list[str]:
    return random.choices(hot_set(shop), k=count)


def mixed(shop: Shop, count: int) -> list[str]:
    """Nine absent keys to each hot one."""
    targets = absent(shop, count)
    targets[::10] = hot(shop, len(targets[::10]))
    return targets


def passing(_: Shop, count: int) -> list[str]:
    return [OTHER] * count


def zipf(shop: Shop, count: int) -> list[str]:
    """The nth product is asked for in proportion to 1/n."""
    return [f"/products/{shop.keys[int(len(shop.keys) ** random.random()) - 1]}" for _ in range(count)]
