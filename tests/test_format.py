"""Stored batches keep opening. A fixture holds the Redis commands that rebuild one, and is never edited."""

import datetime
import json
from pathlib import Path

import pytest

from serpcrawl.keywords.reader import KeywordOptions
from serpcrawl.scheduler import serializer
from serpcrawl.store.queue.batch import OldNodesAtWork
from serpcrawl.workflows.keyword_input import KeywordInput
from tests.rig.project import ADDON, SCRAPY
from tests.rig.upstream import reply


def load(redis, fixture, prefix):
    """Its node was killed with calls in flight."""
    for line in (Path(__file__).parent / "fixtures" / fixture).read_text(encoding="utf-8").splitlines():
        redis.client.execute_command(*json.loads(line))
    # The clock of this machine may be behind the one that made it.
    for key in (f"{prefix}:leases", f"{prefix}:delayed"):
        redis.client.zadd(key, dict.fromkeys(redis.client.zrange(key, 0, -1), 0))
    redis.client.hdel(f"{prefix}:meta", "amnesty", "beat")
    set_nodes_alive_until(redis, prefix, 0)


def set_nodes_alive_until(redis, prefix, millis):
    for name, record in redis.client.hgetall(f"{prefix}:nodes").items():
        redis.client.hset(f"{prefix}:nodes", name, json.dumps({**json.loads(record), "alive_until": millis}))


@pytest.fixture
def format_1(redis):
    load(redis, "format-1.jsonl", "serp:old")


def test_format_1_opens_with_jobs_in_every_state(cli, redis, upstream, format_1):
    status = cli.status("old")
    counts = {"total": 10, "pending": 3, "delayed": 1, "in_flight": 2, "done": 3, "failed": 1, "drained": 1}
    assert {name: status[name] for name in counts} == counts
    [failure] = cli.export("--failed", "--batch", "old")
    assert (failure["keyword"], failure["attempts"]) == ("failed", 1)
    assert cli.push(["drained", "done", "delayed", "leased"], "--batch", "old")["added"] == 0

    cli.run("requeue", "--batch", "old")
    cli.crawl("-a", "batch=old", CONCURRENT_REQUESTS=1, SERPCRAWL_LEASE=1)
    assert upstream.keywords[:2] == ["inbox", "等待"]
    assert upstream.calls[1].fields == {"q": "等待", "hl": "zh-CN", "gl": "cn", "page": 1, "device": "mobile"}
    assert sorted(upstream.keywords[2:]) == ["delayed", "failed", "leased", "news", "paged"]
    results = {(result["keyword"], result["page"]): result for result in cli.export("--batch", "old")}
    assert len(results) == 9
    assert [hit["rank"] for page in (1, 2) for hit in results["paged", page]["results"]] == [1, 2, 3, 4]
    assert (results["delayed", 1]["attempts"], results["news", 1]["type"]) == (2, "news")
    assert {result["job_id"].partition("-")[0] for result in results.values()} == {"772f7116"}
    assert redis.client.hget("serp:old:meta", "format") == b"2"


def test_the_commands_leave_format_1_as_it_is_for_the_nodes_that_still_read_it(cli, redis, format_1):
    cli.push(["new"], "--batch", "old")
    cli.run("requeue", "--batch", "old")
    assert redis.client.hmget("serp:old:meta", "format", "uid") == [b"1", b"772f7116"]
    assert redis.client.zcard("serp:old:ready") == 5, "the two before, the inbox entry, the new and the failed"


def test_a_place_is_not_pushed_where_a_node_of_format_1_would_drop_it(cli, redis, format_1):
    rows = ["keyword,city", "done,", "done,Leeds", "done,York"]
    set_nodes_alive_until(redis, "serp:old", 2**50)
    assert "older serpcrawl" in cli.run("push", cli.file(rows, "a.csv"), "--batch", "old", code=1).err
    set_nodes_alive_until(redis, "serp:old", 0)
    assert cli.push(rows, "--batch", "old", name="a.csv")["added"] == 2
    assert redis.client.hget("serp:old:meta", "format") == b"2"


def test_a_batch_is_not_migrated_under_a_live_node_and_shuts_out_a_frozen_one(redis, format_1):
    set_nodes_alive_until(redis, "serp:old", 2**50)
    with pytest.raises(OldNodesAtWork, match="Stop them"):
        redis.batch("old").open("serpbase")
    assert redis.client.hget("serp:old:meta", "format") == b"1"
    set_nodes_alive_until(redis, "serp:old", 0)
    opened = redis.batch("old").open("serpbase")
    assert (opened.first_uid, opened.uid != opened.first_uid, opened.epoch) == ("772f7116", True, 1)


HOSTS = """
import os
from serpcrawl.scheduler.node import node_of

class Tagged(scrapy.Request):
    def __init__(self, url, tag, **others):
        super().__init__(url, **others)

class Site(scrapy.Spider):
    name = "hosts"

    async def start(self):
        claims = iter(range(int(getattr(self, "die_at", 10**6))))
        node_of(self.crawler).claim_listeners.append(lambda claim: next(claims, None) is None and os._exit(9))
        yield scrapy.Request("http://a.test/done")

    def parse(self, response):
        return {"url": response.url}
"""


@pytest.mark.parametrize("kills", [[], [0, 1, 1]], ids=["whole", "killed"])
def test_a_format_1_crawl_of_many_hosts_finishes_with_no_page_fetched_twice(
    cli, redis, upstream, project, stored, kills
):
    load(redis, "format-1-hosts.jsonl", "hosts")
    extra = {f"{number:040x}": f"http://h{number % 40}.test/x{number}" for number in range(500)}

    def push_as_format_1(ids):
        for id_ in ids:
            place = f"~{redis.client.hincrby('hosts:meta', 'serial'):010x}"
            redis.client.hset("hosts:jobs", id_, f"0 {place} 0 1 {json.dumps({'url': extra[id_]})}")
            redis.client.zadd("hosts:ready", {f"{place} {id_}": 0})
            redis.client.hincrby("hosts:meta", "total")

    push_as_format_1(list(extra)[10:])
    project(HOSTS, ADDON, f"SERPCRAWL_PROXY = {upstream.url!r}", "SERPCRAWL_LEASE = 1")
    upstream.rule = lambda call: reply("")
    for claims in kills:
        cli.run("crawl", "hosts", "-a", f"die_at={claims}", program=SCRAPY, code=9, CONCURRENT_REQUESTS=1)
        assert 0 < redis.client.zcard("hosts:ready") < 500
    # A frozen node of format 1 wakes, and pushes what it had found.
    push_as_format_1(list(extra)[:10])
    cli.run("requeue", "--spider", "hosts")
    cli.run("crawl", "hosts", program=SCRAPY)

    paths = ["failed", "delayed", "leased", "tagged", "inbox", *"012345", *(f"x{number}" for number in range(500))]
    assert sorted(call.path[1:] for call in upstream.calls) == sorted(paths)
    assert sorted(item["url"].rpartition("/")[2] for item in stored(spider="hosts")) == sorted(["done", *paths])
    assert (redis.batch(spider="hosts").status().total, redis.client.keys("hosts:ready*")) == (512, [])


def test_format_1_holds_another_spiders_request(redis, format_1):
    [record] = redis.client.hvals("site:jobs")
    request = serializer.loads(record.split(b" ", 4)[4])
    assert (request["callback"], request["cb_kwargs"], request["priority"]) == ("page", {"pair": (1, b"x")}, 3)
    assert (request["meta"]["day"], request["headers"]) == (datetime.date(2026, 1, 2), {b"X-A": [b"b"]})
    assert redis.batch(spider="site").status().pending == 1


@pytest.mark.parametrize("command", ["crawl serp -a batch=old", "drop --yes --batch old"])
def test_a_newer_format_is_refused_untouched(cli, redis, format_1, command):
    redis.client.hset("serp:old:meta", "format", 4)
    before = redis.contents()
    [line] = cli.run(*command.split(), code=1).err.splitlines()
    assert "stored in format 4, and this serpcrawl reads up to format 3" in line
    assert redis.contents() == before


def test_a_run_keeps_the_batch_name_by_which_it_resumes():
    assert KeywordInput(["/data/my list.csv"], KeywordOptions(gl="de")).batch_name("serpbase") == "my-list-47b5fb"
