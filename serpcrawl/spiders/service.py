"""A provider with this node's key and address: turns its calls into requests, and its failures into verdicts."""

import hashlib
import logging
import os
from urllib.parse import urlencode, urlsplit
from urllib.request import getproxies, proxy_bypass

import orjson
from scrapy import Request

from serpcrawl.config import Config
from serpcrawl.errors import UserError
from serpcrawl.policy.rate import RateLimit
from serpcrawl.policy.values import parse_key
from serpcrawl.policy.verdict import Kind, Verdict
from serpcrawl.providers import Failure, Provider, Reply, Transient, load_provider
from serpcrawl.providers.search import Page, Search
from serpcrawl.providers.serving import call_for
from serpcrawl.redact import protect, protect_url
from serpcrawl.spiders.prices import Prices
from serpcrawl.worker.source import Account

logger = logging.getLogger(__name__)


class Service:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.provider = provider = load_provider(config.provider)
        base_url = config.api_url or provider.base_url
        if not base_url:
            raise UserError(f"{provider.name} has no public address. Set SERPCRAWL_API_URL to your own instance.")
        self._base_url = base_url
        key = _find_key(provider, config)
        self._secrets = (
            {provider.key_header: key} if provider.key_header else {},
            {provider.key_parameter: key} if provider.key_parameter else {},
        )
        identity = hashlib.sha256(f"{key} {base_url}".encode()).hexdigest()[:8]
        scope = f"{provider.name}@{config.account}" if config.account else provider.name
        self.account = Account(provider.name, scope, urlsplit(base_url).hostname or "", identity)
        self._prices = Prices(provider.name, provider.prices)
        # The URL is encoded here, so Scrapy need not go over it again.
        self._meta: dict[str, object] = {"verbatim_url": True}
        if not config.proxy and (proxy := _system_proxy(base_url)):
            self._meta["proxy"] = proxy

    def price(self, search: Search) -> int:
        return self._prices.of(search.type)

    def credentials(self, url: str) -> tuple[dict[str, str], dict[str, str]]:
        return self._secrets if url.startswith(f"{self._base_url}/") else ({}, {})

    def request(self, search: Search, page: int, token: str) -> Request:
        call = call_for(self.provider, search, page, token)
        url = f"{self._base_url}/{call.path.lstrip('/')}"
        if call.query:
            url += "?" + urlencode({name: value for name, value in call.query.items() if value is not None})
        if call.json is None:
            return Request(url, headers=call.headers, meta=self._meta, dont_filter=True)
        body = orjson.dumps({name: value for name, value in call.json.items() if value is not None})
        headers = {"Content-Type": "application/json", **call.headers}
        return Request(url, method="POST", headers=headers, body=body, meta=self._meta, dont_filter=True)

    def read(self, reply: Reply, search: Search) -> tuple[Verdict, Page | None]:
        page = None
        try:
            page = self.provider.read(reply, search)
            if page.hits and not any(hit.get("url") for hit in page.hits):
                raise Transient("none of the reply's hits has a link", charged=page.credits)
            verdict = Verdict(Kind.OK, charged=page.credits, empty=not page.hits and reply.page == 1)
        except Failure as failure:
            verdict, page = failure.verdict, None
        except Exception as error:
            logger.debug("%s could not read a reply", self.provider.name, exc_info=True)
            verdict, page = Verdict(Kind.TRANSIENT, f"the reply has an unexpected shape ({error!r})"), None
        if verdict.charged is not None:
            verdict.charged = self._prices.count(search.type, verdict.charged)
        elif page:
            verdict.charged = self.price(search)
        verdict.calls_per_second = self.provider.calls_per_second(reply)
        return verdict, page


def limit_of(provider: Provider, config: Config) -> RateLimit:
    return config.limits.limit_for(urlsplit(config.api_url or provider.base_url or "").hostname or "")


def _find_key(provider: Provider, config: Config) -> str:
    own = os.environ.get(provider.key_variable or "", "").strip()
    if config.api_key and own not in ("", config.api_key):
        protect(own)
        message = "SERPCRAWL_API_KEY and %s differ. The first is sent to %s; unset it to use the second."
        logger.warning(message, provider.key_variable, provider.name)
    try:
        key = config.api_key or parse_key(own)
    except ValueError as error:
        raise UserError(f"{provider.key_variable} is not valid: {error}.") from None
    if not key and (provider.key_header or provider.key_parameter):
        names = " or ".join(filter(None, (provider.key_variable, "SERPCRAWL_API_KEY")))
        raise UserError(f"{provider.name} needs an API key. Set {names}, or try `run --demo` without one.")
    return key or ""


def _system_proxy(url: str) -> str | None:
    """The proxy that https_proxy and its like give for this address."""
    parts = urlsplit(url)
    if parts.hostname in ("127.0.0.1", "::1", "localhost") or proxy_bypass(parts.hostname or ""):
        return None
    proxy = getproxies().get(parts.scheme)
    proxy = f"http://{proxy}" if proxy and "://" not in proxy else proxy
    protect_url(proxy)
    return proxy
