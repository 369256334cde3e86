"""A site's rank, last rank and best rank with pandas, from a JSON Lines file for each day.

It leaves out depths, failures, snippets and features, so it does less than `ranks`.
"""

import sys

import pandas as pd

site, output, *paths = sys.argv[1:]
days = []
for path in paths:
    results = pd.read_json(path, lines=True, convert_dates=False)
    rows = results[["keyword", "results"]].explode("results")
    hits = pd.DataFrame(rows["results"].tolist(), columns=["rank", "url", "domain"]).assign(
        keyword=rows["keyword"].array
    )
    own = hits[(hits["domain"] == site) | hits["domain"].str.endswith(f".{site}")]
    days.append(own.sort_values("rank").groupby("keyword").first().reindex(results["keyword"]))
report = days[-1].assign(
    previous_rank=days[-2]["rank"], best_rank=pd.concat([day["rank"] for day in days], axis=1).min(axis=1)
)
report.assign(change=report["previous_rank"] - report["rank"]).to_csv(output)
