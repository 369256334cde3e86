"""The guides' commands and code, as a reader would run them."""

import re
import shlex
import sys

import openpyxl
import pytest

from tests.rig.archive import hits_in, lines, serve, urls


@pytest.fixture
def shell(cli):
    """Runs a block's lines. Those of serpcrawl start warm."""

    def run(block):
        commands = [(line, shlex.split(line, comments=True)) for line in block.splitlines()]
        return [
            cli.run(*words[1:]) if words[0] == "serpcrawl" else cli.run("-ec", line, program=["bash"])
            for line, words in commands
        ]

    return run


def test_the_readmes_report_is_made_up_and_apart_from_the_real_archive(cli, upstream, documented):
    command, *shown = documented("README.md", "track --demo").splitlines()
    demo = cli.run(*command.split()[2:], SERPCRAWL_API_KEY="", SERPCRAWL_ARCHIVE="real")
    undated = [[re.sub(r"demo-[\d-]+", "", line) for line in text] for text in (demo.err.splitlines()[-4:], shown)]
    assert undated[0] == undated[1]
    assert "Made-up results" in openpyxl.load_workbook(cli.folder / "report.xlsx")["Summary"]["A3"].value
    history = lines(cli.run("ranks", "--demo", "--history", "-o", "-"))
    assert (len(history), {(row["snapshot"][:5], row["made_up"]) for row in history}) == (7 * 30, {("demo-", True)})
    assert (upstream.calls, (cli.folder / "real").exists(), hits_in(cli.folder / "data/archive")) == ([], False, [])


def test_the_guide_to_tracking(cli, upstream, documented, shell):
    page, acme, rival = "docs/tracking.md", "https://www.acme.com/", "https://rival.com/"
    lists = {"running shoes": urls(30, at2=acme, at4=rival), "hiking boots": urls(30, at12=acme), "tents": urls(5)}
    serve(upstream, lists)
    cli.env.update(SERPCRAWL_ARCHIVE=str(cli.folder / "archive"), HOME=str(cli.folder))
    shell(documented(page, "printf") + documented(page, "--dry-run"))
    assert sorted(upstream.keywords) == ["hiking boots"] * 3 + ["running shoes"] + ["tents"] * 2
    assert [row[:2] for row in openpyxl.load_workbook(cli.folder / "beta.xlsx")["Ranks"].values][1:] == [
        ("hiking boots", None),
        ("tents", None),
    ]

    (cli.folder / "ranks").symlink_to(cli.folder)
    job = documented(page, "* * *").split(maxsplit=5)[5].replace("\\%", "%")
    cli.run("-ec", f'serpcrawl() {{ {sys.executable} -m serpcrawl "$@"; }}; {job}', program=["bash"])
    assert len(list(cli.folder.glob("acme-20*.xlsx"))) == 1

    assert "acme.com, beta.org" in shell(documented(page, "--history"))[2].out
    assert (len((cli.folder / "history.csv").read_text().splitlines()), len(upstream.calls)) == (3, 6)
    printed = cli.run("-c", documented(page, "import duckdb"), program=[sys.executable]).out
    assert re.search(r"other1\.example\W+3", printed)
    assert re.search(r"hiking boots +12\nrunning shoes +2", printed)
