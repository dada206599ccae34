"""One rank of a fit from clicks in memory. It prints the better of two warm timings."""

import sys
import time

import torchlin
from torchlin.data.synthetic import clicks

if __name__ == "__main__":
    with torchlin.together() as team:
        table, model, seconds = (
            clicks(int(sys.argv[1]) // team.size, team.rank),
            torchlin.LogisticRegression(C=0.1),
            [],
        )
        for rows in (table[:200_000], table, table):
            team.any(False)
            start = time.perf_counter()
            model.fit(rows.drop_columns("click"), rows["click"])
            seconds.append(time.perf_counter() - start)
        if team.rank == 0:
            print(min(seconds[1:]))
