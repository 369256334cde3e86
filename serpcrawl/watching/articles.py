"""When two hits are the same article. The ids are part of the stored format."""

import hashlib
import re
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from serpcrawl.providers.hosts import target_of

_TRACKING = re.compile(
    r"(utm|mtm|pk|itm|hsa|at|ns|mc|wt|xtor|guce|share)[_.-].*|.*cl(k?id|src)|srsltid|[gw]braid|gad_(source|campaignid)"
    r"|_(ga|gl|hsenc|hsmi)|igshi?d?|mkt_tok|[io]cid|(int)?cmp(id)?|s_?cid|smid|smtyp|ito|ncid|spm|scm|xtor|guccounter"
    r"|ref|ref_(src|url)|referr?er|taid|sr_share|cvid|wfr|tt_from|log_from|wxshare_count",
    re.IGNORECASE,
)
_EDITION = re.compile(r"^(www|m|mobile|amp)\.(?=.*\.)")
_TOUTIAO = re.compile(r"/(?:(?:group|article|item|video|w)/|[ai])(\d{6,})")


def hit_id(search_id: str, hit: dict[str, Any]) -> str:
    return hashlib.blake2b(f"{search_id} {_article(hit)} {hit.get('image_url')}".encode(), digest_size=12).hexdigest()


def _article(hit: dict[str, Any]) -> str:
    try:
        url = urlsplit(target_of(str(hit.get("url") or "")) or "")
    except ValueError:
        url = urlsplit("")
    if not url.hostname:  # a wrapper that hides its target differs each time
        return f"{hit.get('domain') or hit.get('source')} {hit.get('title')}"
    host = _EDITION.sub("", url.hostname.removesuffix("."))
    if host == "toutiao.com" and (article := _TOUTIAO.match(url.path)):
        return f"{host} {article[1]}"
    pairs = parse_qsl(url.query, keep_blank_values=True, errors="backslashreplace")
    # A numbered `ref` may be the article's own, and on a site's root so may a route such as #/story/1.
    query = sorted(
        (name, value) for name, value in pairs if not _TRACKING.fullmatch(name) or (name == "ref" and value.isdecimal())
    )
    if not url.path.strip("/") and url.fragment.startswith(("/", "!")):
        return f"{host} #{url.fragment.partition('?')[0]} {query}"
    return f"{host} {unquote(url.path, errors='backslashreplace').rstrip('/')} {query}"
